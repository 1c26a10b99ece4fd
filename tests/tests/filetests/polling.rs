//! The accesses that a device or another thread may watch, in Cranelift's own output.

use crate::compiled::{is_in_loop, listing, position};

#[test]
fn a_polled_load_stays_in_its_loop_and_costs_no_arithmetic() {
    let text = "function %f(i64) {
        fn0 = %get(i64) -> i8
    block0(v0: i64):
        v1 = iconst.i8 0
        store notrap v1, v0
        jump block1
    block1:
        v2 = call fn0(v0)
        brif v2, block2, block1
    block2:
        return
    }
    function %get(i64) -> i8 {
    block0(v0: i64):
        v1 = load.i8 notrap v0
        return v1
    }";
    let kept = listing(text, "inline");
    assert!(
        is_in_loop(&kept, "movzb") && !kept.iter().any(|line| line.starts_with("lea")),
        "{kept:#?}"
    );
    let merged = listing(&format!(";! assume no-volatile\n{text}"), "inline");
    assert!(!merged.iter().any(|line| line.contains("movzb")), "Cranelift no longer merges them");
}

#[test]
fn a_counter_in_memory_is_still_changed_by_one_instruction() {
    let text = "function %f(i64, i64) {
    block0(v0: i64, v1: i64):
        jump block1(v1)
    block1(v2: i64):
        v3 = load.i64 notrap v0
        v4 = iadd v3, v2
        store notrap v4, v0
        v5 = load.i64 notrap v2
        brif v5, block1(v5), block2
    block2:
        return
    }";
    let listing = listing(text, "default");
    assert!(listing[position(&listing, "add")].ends_with("(%rdi)"), "{listing:#?}");
}

const RELAX: &str = "function %relax() {\nblock0:\n    return\n}";

fn accesses_of_first_argument(listing: &[String]) -> usize {
    listing.iter().filter(|line| line.contains("(%rdi)")).count()
}

#[test]
fn a_store_stays_in_its_loop_though_another_follows() {
    let text = format!(
        "function %f(i64, i32) {{
        fn0 = colocated %relax()
    block0(v0: i64, v1: i32):
        jump block1(v1)
    block1(v2: i32):
        store notrap v2, v0
        call fn0()
        v3 = ushr v2, v1
        brif v3, block1(v3), block2
    block2:
        store notrap v1, v0
        return
    }}\n{RELAX}"
    );
    assert_eq!(accesses_of_first_argument(&listing(&text, "inline")), 2);
}

#[test]
fn the_first_iteration_of_a_rotated_loop_still_polls() {
    let text = "function %f(i64, i32) {
        fn0 = %wait()
    block0(v0: i64, v1: i32):
        v3 = iconst.i32 1
        store notrap v3, v0
        jump block1
    block1:
        v2 = load.i32 notrap v0
        brif v2, block3, block2
    block2:
        call fn0()
        jump block1
    block3:
        return
    }";
    let has_call = |text| listing(text, "rotate").iter().any(|line| line.starts_with("call"));
    assert!(has_call(text));
    assert!(!has_call(&format!(";! assume no-volatile\n{text}")));
}

#[test]
fn a_callee_makes_each_of_its_stores() {
    let text = |branch: &str| {
        format!(
            ";! attribute %pulse inline(never)
        function %pulse(i64, i32, i32) {{
            fn0 = colocated %relax()
        block0(v0: i64, v1: i32, v2: i32):
            store notrap v1, v0
            call fn0()
            store notrap v2, v0
            return
        }}
        function %f(i64, i32, i32) {{
            fn0 = colocated %pulse(i64, i32, i32)
        block0(v0: i64, v1: i32, v2: i32):
            jump block1
        block1:
            call fn0(v0, v1, v2)
            {branch}
        }}\n{RELAX}"
        )
    };
    let stores = |branch| accesses_of_first_argument(&listing(&text(branch), "default"));
    assert_eq!(["jump block1", "return"].map(stores), [2, 2]);
}

const ACCESSORS: &str = "\
;! linkage %read local
;! linkage %write local
    function %read(i64) -> i32 {
    block0(v0: i64):
        v1 = load.i32 notrap v0
        return v1
    }
    function %write(i64, i32) {
    block0(v0: i64, v1: i32):
        store notrap v1, v0
        return
    }";

/// Checks that `blocks` make `count` accesses of the device `v0` at each level, and fewer without volatiles.
#[track_caller]
fn keeps_accesses(count: usize, blocks: &str, others: &str) {
    let text = format!(
        "function %f(i64, i32) -> i32 {{
            fn0 = colocated %read(i64) -> i32
            fn1 = colocated %write(i64, i32)
            fn2 = colocated %step(i64, i32) -> i32
            sig9 = (i64) -> i32
        block0(v0: i64, v1: i32):
            {blocks}
        }}\n{others}\n{ACCESSORS}"
    );
    for level in ["O1", "default", "Os"] {
        let code = listing(&text, level);
        let is_inlined = !code.iter().any(|line| line.starts_with("call"));
        assert!(is_inlined || level != "default", "{code:#?}");
        assert!(!is_inlined || accesses_of_first_argument(&code) >= count, "{level}: {code:#?}");
    }
    let free = listing(&format!(";! assume no-volatile\n{text}"), "default");
    assert!(accesses_of_first_argument(&free) < count, "{free:#?}");
}

fn step(body: &str) -> String {
    format!(
        ";! linkage %step local
        function %step(i64, i32) -> i32 {{
            fn0 = colocated %read(i64) -> i32
            fn1 = colocated %write(i64, i32)
        block0(v0: i64, v1: i32):
            {body}
        }}"
    )
}

#[test]
fn a_callee_of_a_loop_reads_back_what_it_wrote() {
    let blocks = "jump block1
        block1:
            v2 = call fn2(v0, v1)
            brif v2, block2, block1
        block2:
            return v2";
    let body = "store notrap v1, v0
        store notrap v1, v0+4
        v2 = load.i32 notrap v0
        return v2";
    keeps_accesses(3, blocks, &step(body));
}

#[test]
fn a_loop_that_a_constant_ends_after_one_iteration_still_reads() {
    let blocks = "v2 = iconst.i32 0
        v3 = call fn2(v0, v2)
        return v3";
    let body = "call fn1(v0, v1)
            jump block1
        block1:
            v2 = call fn0(v0)
            brif v1, block1, block2
        block2:
            return v2";
    keeps_accesses(2, blocks, &step(body));
}

#[test]
fn an_address_that_only_goes_round_the_loop_is_unchanging() {
    for again in ["v0, v0", "v4, v3"] {
        let blocks = format!(
            "v2 = call fn0(v0)
                jump block1(v0, v0)
            block1(v3: i64, v4: i64):
                v5 = call fn0(v3)
                brif v5, block1({again}), block2
            block2:
                return v2"
        );
        keeps_accesses(2, &blocks, "");
    }
}

#[test]
fn a_read_for_nothing_stays_however_it_is_made() {
    let looping = |read: &str| {
        format!(
            "jump block1(v1)
            block1(v2: i32):
                {read}
                v3 = ushr v2, v1
                brif v3, block1(v3), block2
            block2:
                return v1"
        )
    };
    keeps_accesses(1, &looping("v8 = func_addr.i64 fn0\n v9 = call_indirect sig9, v8(v0)"), "");
    let by_step = looping("v9 = call fn2(v0, v1)");
    keeps_accesses(2, &by_step, &step("v2 = call fn0(v0)\n v3 = call fn0(v0)\n return v3"));
    keeps_accesses(
        2,
        &by_step,
        &step("store notrap v1, v0+4\n v2 = load.i32 notrap v0\n return v2"),
    );
}

#[test]
fn a_callee_of_a_loop_makes_no_load_that_cranelift_would_spare() {
    let text = format!(
        ";! attribute %pair inline(never)
        function %pair(i64) -> i32 {{
            fn0 = colocated %relax()
        block0(v0: i64):
            call fn0()
            v1 = load.i32 notrap v0
            v2 = load.i32 notrap v0
            v3 = imul v1, v2
            return v3
        }}
        function %f(i64) {{
            fn0 = colocated %pair(i64) -> i32
        block0(v0: i64):
            jump block1
        block1:
            v1 = call fn0(v0)
            jump block1
        }}\n{RELAX}"
    );
    let loads = |level| {
        accesses_of_first_argument(&listing(&format!("set opt_level={level}\n{text}"), "O1"))
    };
    assert_eq!(["speed", "none"].map(loads), [1, 2]);
}

#[test]
fn a_device_behind_accessors_gets_every_access() {
    let text = include_str!("../../filetests/visibility/device-writes-through-an-accessor.clif");
    for level in ["O1", "default", "O3", "Os"] {
        assert_eq!(accesses_of_first_argument(&listing(text, level)), 3, "{level}");
    }
}

#[test]
fn widened_loads_are_still_read_twice() {
    let text = include_str!("../../filetests/visibility/polled-bytes-are-read-twice.clif");
    for level in ["default", "Os"] {
        assert_eq!(accesses_of_first_argument(&listing(text, level)), 2, "{level}");
    }
}

#[test]
fn a_store_of_what_was_read_stays_where_cranelift_would_fold_it() {
    let blocks = "v2 = iconst.i32 0
        v3 = call fn2(v0, v2)
        return v3";
    let body = "v2 = load.i32 notrap v0
        v3 = bor v2, v1
        store notrap v3, v0
        return v2";
    keeps_accesses(2, blocks, &step(body));
}

#[test]
fn shared_memory_merges_unless_a_loop_runs_between() {
    let reloads = |between: &str| {
        let text = format!(
            ";! data %flag size=4 align=4
            function %f(i32) -> i32 {{
                gv0 = symbol colocated %flag
                fn0 = colocated %relax()
            block0(v0: i32):
                v1 = symbol_value.i64 gv0
                store notrap v0, v1
                call fn0()
                jump block1(v0)
            block1(v2: i32):
                v3 = imul v2, v2
                {between}
            block2:
                v4 = load.i32 notrap v1
                return v4
            }}\n{RELAX}"
        );
        listing(&text, "O1")
            .iter()
            .filter(|line| line.contains("(%r") && line.ends_with("%eax"))
            .count()
    };
    assert_eq!(["jump block2", "brif v3, block1(v3), block2"].map(reloads), [0, 1]);
}
