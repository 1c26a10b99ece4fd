/* Runs a script that calls, sorts, builds strings, switches coroutines and catches errors. */

#include "common.h"
#include "lauxlib.h"
#include "lualib.h"

static const char script[] =
    "local scale = ...\n"
    "local function fib(n) if n < 2 then return n end return fib(n - 1) + fib(n - 2) end\n"
    "local calls, sorted, letters, yielded, caught, area = 0, 0, 0, 0, 0, 0\n"
    "for round = 1, scale do\n"
    "  calls = calls + fib(22)\n"
    "  local items, seed = {}, round\n"
    "  for i = 1, 5000 do\n"
    "    seed = (seed * 1103515245 + 12345) % 2147483648\n"
    "    items[i] = {key = seed, name = 'item' .. i}\n"
    "  end\n"
    "  table.sort(items, function(a, b) return a.key < b.key end)\n"
    "  sorted = sorted ~ items[2500].key\n"
    "  local names = {}\n"
    "  for i, item in ipairs(items) do names[i] = item.name:upper() end\n"
    "  for digits in table.concat(names, ' '):gmatch('M(%d+)') do letters = letters + #digits end\n"
    "  for n in coroutine.wrap(function() for i = 1, 3000 do coroutine.yield(i) end end) do\n"
    "    yielded = yielded + n\n"
    "    if not pcall(function() assert(n % 3 > 0) end) then caught = caught + 1 end\n"
    "    area = area + math.sqrt(n) / 7\n"
    "  end\n"
    "end\n"
    "print(calls, sorted, letters, yielded, caught, string.format('%.3f', area), area // 1)\n";

int main(int argc, char **argv) {
    lua_State *lua = luaL_newstate();
    luaL_openlibs(lua);
    require(luaL_loadstring(lua, script) == LUA_OK, "load");
    lua_pushinteger(lua, scale_of(argc, argv, 40));
    if (lua_pcall(lua, 1, 0, 0) != LUA_OK)
        require(0, lua_tostring(lua, -1));
    lua_close(lua);
    return 0;
}
