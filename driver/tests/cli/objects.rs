//! What is in an object file besides code: the kinds of its data, and its unwind tables.

use std::process::Command;

use cranelift_object::object::read::elf::ElfFile64;
use cranelift_object::object::{Endianness, Object, ObjectSection, ObjectSymbol, SectionKind};

use crate::Folder;

fn compile(folder: &Folder, text: &str, flags: &[&str]) -> Vec<u8> {
    folder.write("user.clif", text);
    folder.driver(&[flags, &["--emit=obj", "user.clif", "-o", "user.o"]].concat()).succeeds();
    std::fs::read(folder.path("user.o")).unwrap()
}

fn has_name(object: &[u8], name: &str) -> bool {
    object.windows(name.len()).any(|bytes| bytes == name.as_bytes())
}

#[test]
fn zeros_keep_their_kind() {
    let text = "target x86_64-unknown-linux-gnu
;! data %constant size=8 align=8 readonly
;! data %variable size=8 align=8
;! data %own size=8 align=8 tls
;! data %unwritten size=100000000 align=8
;! linkage %unwritten local
function %is_unwritten(i64) -> i8 {
    gv0 = symbol %unwritten
block0(v0: i64):
    v1 = symbol_value.i64 gv0
    v2 = iadd v1, v0
    v3 = load.i8 v2
    return v3
}";
    let bytes = compile(&Folder::new(), text, &["--passes=globalopt"]);
    let file = ElfFile64::<Endianness>::parse(&*bytes).unwrap();
    let kind = |name| {
        let section = file.symbol_by_name(name).unwrap().section_index().unwrap();
        file.section_by_index(section).unwrap().kind()
    };
    assert_eq!(kind("constant"), SectionKind::ReadOnlyData);
    assert_eq!(kind("variable"), SectionKind::UninitializedData);
    assert_eq!(kind("own"), SectionKind::UninitializedTls);
    assert_eq!(kind("unwritten"), SectionKind::UninitializedData);
}

#[test]
fn data_keeps_its_padding_when_a_neighbour_goes() {
    let text = "target x86_64-unknown-linux-gnu
;! data %first size=4 align=8
;! data %unused size=8 align=8
;! data %last size=4 align=4
;! linkage %unused local";
    let bytes = compile(&Folder::new(), text, &["--passes=globaldce"]);
    let file = ElfFile64::<Endianness>::parse(&*bytes).unwrap();
    let [first, last] = ["first", "last"].map(|it| file.symbol_by_name(it).unwrap().address());
    assert_eq!(last - first, 8);
}

#[test]
fn thread_local_zeros_go_into_a_windows_object() {
    let text = "target x86_64-pc-windows-msvc\n;! data %own size=8 align=8 tls";
    assert!(has_name(&compile(&Folder::new(), text, &[]), ".tls$"));
}

/// Keeps values in the registers that a callee saves, and has a frame, across a call that throws.
const PASSES_THROUGH: &str = "
;! attribute %inner inline(never)
;! linkage %inner local
function %inner(i64, i64) -> i64 system_v {
    ss0 = explicit_slot 5000
    fn0 = %throw_it(i64) system_v
block0(v0: i64, v1: i64):
    v2 = imul v0, v1
    v3 = bxor v2, v0
    v4 = stack_addr.i64 ss0
    call fn0(v4)
    v5 = iadd v2, v3
    v6 = imul v5, v1
    v7 = isub v6, v0
    return v7
}
function %through(i64, i64) -> i64 system_v {
    fn0 = colocated %inner(i64, i64) -> i64 system_v
block0(v0: i64, v1: i64):
    v2 = call fn0(v1, v0)
    v3 = iadd v2, v0
    return v3
}";

/// The cleanup runs only if the unwinder gets back to `main`, and needs a register restored.
const THROWER: &str = r#"
#include <stdlib.h>
#include <unwind.h>
long through(long, long);
static _Unwind_Reason_Code stop(int version, _Unwind_Action actions, _Unwind_Exception_Class class,
                                struct _Unwind_Exception *it, struct _Unwind_Context *context, void *arg) {
    if (actions & _UA_END_OF_STACK) exit(1);
    return _URC_NO_REASON;
}
void throw_it(void *slot) {
    static struct _Unwind_Exception exception;
    _Unwind_ForcedUnwind(&exception, stop, 0);
    exit(2);
}
static void leave(int *status) { exit(*status); }
int main(int argc, char **argv) {
    __attribute__((cleanup(leave))) int status = argc + 41;
    through(3, 5);
    status = 3;
}"#;

/// The status of the program, which `compiler` builds and `runner` starts.
fn throw_through(header: &str, compiler: &[&str], runner: &[&str]) -> Option<i32> {
    let folder = Folder::new();
    compile(&folder, &format!("{header}{PASSES_THROUGH}"), &["-O"]);
    folder.write("main.c", THROWER);
    let status = |words: &[&str]| {
        Command::new(words[0]).args(&words[1..]).current_dir(folder.path("")).status().unwrap()
    };
    assert!(
        status(&[compiler, &["-O2", "-fexceptions", "main.c", "user.o", "-o", "user"]].concat())
            .success()
    );
    status(&[runner, &[folder.path("user").to_str().unwrap()]].concat()).code()
}

#[test]
#[cfg(target_os = "linux")]
fn an_exception_passes_through() {
    assert_eq!(throw_through("", &["cc"], &[]), Some(42));
    assert_eq!(throw_through("set unwind_info=false", &["cc"], &[]), Some(1));
}

#[test]
#[ignore = "needs qemu-user and the cross compilers"]
fn an_exception_passes_through_on_other_machines() {
    for (machine, triple) in [("aarch64", "aarch64"), ("s390x", "s390x"), ("riscv64", "riscv64gc")]
    {
        let header = format!("target {triple}-unknown-linux-gnu");
        let compiler = format!("{machine}-linux-gnu-gcc");
        let status = throw_through(&header, &[&compiler, "-static"], &[&format!("qemu-{machine}")]);
        assert_eq!(status, Some(42), "{machine}");
    }
}

#[test]
fn other_formats_have_their_tables() {
    for (triple, section) in [
        ("x86_64-pc-windows-msvc", ".pdata"),
        ("aarch64-pc-windows-msvc", ".pdata"),
        ("x86_64-apple-darwin", "__eh_frame"),
        ("aarch64-apple-darwin", "__eh_frame"),
    ] {
        let object = compile(&Folder::new(), &format!("target {triple}{PASSES_THROUGH}"), &[]);
        assert!(has_name(&object, section), "{triple}");
    }
}
