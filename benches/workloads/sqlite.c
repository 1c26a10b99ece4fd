/* Fills a database in memory, then indexes, joins, groups and updates it. */

#include "common.h"
#include "sqlite3.h"

static int hash_row(void *hash, int columns, char **values, char **names) {
    (void)names;
    for (int column = 0; column < columns; column++)
        for (const char *letter = values[column]; letter && *letter; letter++)
            *(uint64_t *)hash = mix(*(uint64_t *)hash, *letter);
    return 0;
}

static void run(sqlite3 *db, const char *sql, uint64_t *hash) {
    if (sqlite3_exec(db, sql, hash_row, hash, NULL) != SQLITE_OK)
        require(0, sqlite3_errmsg(db));
}

static void fill(sqlite3 *db, uint32_t *seed) {
    sqlite3_stmt *insert;
    const char *sql = "INSERT INTO sale(shop, item, price) VALUES (?, printf('item %d', ?), ?)";
    require(sqlite3_prepare_v2(db, sql, -1, &insert, NULL) == SQLITE_OK, "prepare");
    for (int row = 0; row < 4000; row++) {
        sqlite3_bind_int(insert, 1, next_random(seed) % 50);
        sqlite3_bind_int(insert, 2, next_random(seed) % 700);
        sqlite3_bind_double(insert, 3, next_random(seed) % 10000 / 4.0);
        require(sqlite3_step(insert) == SQLITE_DONE, "insert");
        sqlite3_reset(insert);
    }
    sqlite3_finalize(insert);
}

int main(int argc, char **argv) {
    uint64_t hash = 0;
    uint32_t seed = 1;
    for (int round = scale_of(argc, argv, 30); round > 0; round--) {
        sqlite3 *db;
        require(sqlite3_open(":memory:", &db) == SQLITE_OK, "open");
        run(db,
            "CREATE TABLE sale(id INTEGER PRIMARY KEY, shop INT, item TEXT, price REAL);"
            "CREATE TABLE shop AS WITH RECURSIVE n(id) AS"
            "  (SELECT 0 UNION ALL SELECT id + 1 FROM n WHERE id < 49)"
            "  SELECT id, 'town ' || id % 7 AS town FROM n;"
            "BEGIN",
            &hash);
        fill(db, &seed);
        run(db,
            "COMMIT; CREATE INDEX by_item ON sale(item, price);"
            "SELECT town, count(*), sum(price) FROM sale JOIN shop ON shop = shop.id"
            "  GROUP BY town ORDER BY town;"
            "SELECT id, rank() OVER (PARTITION BY shop ORDER BY price, id) FROM sale"
            "  WHERE item LIKE '%1_' ORDER BY id;"
            "UPDATE sale SET price = price * 2 WHERE shop % 3 = 0;"
            "DELETE FROM sale WHERE price < 500;"
            "SELECT item, max(price) FROM sale GROUP BY item ORDER BY item",
            &hash);
        sqlite3_close(db);
    }
    printf("rows %016llx\n", (unsigned long long)hash);
    return 0;
}
