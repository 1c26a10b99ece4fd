//! What IPSCCP reports, and that it can stop after any rewrite.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use clipo::manager::{Format, PassManager, Pipeline, ReportRequest, Settings};

use crate::{check_all, clif_files, comments, optimize, read, run};

fn after(name: &str, pipeline: &str) -> PassManager {
    let text = fs::read_to_string(format!("filetests/{name}.clif")).unwrap();
    optimize(read("case", &text).unwrap(), pipeline).unwrap()
}

fn report(manager: &PassManager, format: Format) -> String {
    manager.report(&clipo::registry(), "ipsccp", &ReportRequest::new(format, None)).unwrap()
}

fn counter(manager: &PassManager, name: &str) -> u64 {
    let counters = manager.stats().passes.into_iter().flat_map(|pass| pass.counters);
    counters.filter(|&(counter, _)| counter == name).map(|(_, count)| count).sum()
}

#[test]
fn the_report_shows_arguments_results_and_data() {
    let ranges = after("ipsccp/range-of-arguments", "");
    assert!(report(&ranges, Format::Text).starts_with("function %weigh\n  argument v0: 1..=3\n"));
    assert!(report(&ranges, Format::Json).contains("\"1..=3\""));
    let data = report(&after("ipsccp/global-keeps-its-initial-value", ""), Format::Text);
    assert!(data.ends_with("data %mode\n  i64 at 0: 2\n"), "{data}");
}

#[test]
fn the_report_sees_through_memory_once_pointer_analysis_is_on() {
    let mut manager = after("ipsccp/constant-in-a-field", "");
    assert!(report(&manager, Format::Text).ends_with("result 0: any\n"));
    manager.run(&Pipeline::parse("bu-dsa", &clipo::registry()).unwrap()).unwrap();
    assert!(report(&manager, Format::Text).ends_with("result 0: 16\n"));
}

#[test]
fn a_remark_says_where_an_address_escapes() {
    let manager = after("core/address-escapes-to-import", "ipsccp");
    let reason = "the arguments of %differs are unknown: its address escapes at case:";
    assert!(manager.remarks().iter().any(|remark| remark.message.starts_with(reason)));
}

#[test]
fn an_export_is_counted_only_where_it_costs_a_fact() {
    let open = |name| counter(&after(name, "ipsccp"), "functions open to outside callers");
    assert_eq!(open("core/exported-arguments-stay"), 1);
    assert_eq!(open("core/constant-arguments"), 0);
}

#[test]
fn bisection_may_stop_at_any_rewrite() {
    let folders = ["filetests/core", "filetests/ipsccp", "filetests/sccp"];
    let files: Vec<_> = folders.iter().flat_map(|folder| clif_files(Path::new(folder))).collect();
    check_all(&files, |path| {
        let text = fs::read_to_string(path).unwrap();
        let input = read("case", &text)?;
        let pipeline = Pipeline::parse(comments(&text, "passes")[0], &clipo::registry()).unwrap();
        for limit in 0.. {
            let mut settings = Settings::default();
            (settings.verify_each, settings.bisect_limit) = (true, Some(limit));
            let mut manager = PassManager::with_settings(input.clone(), settings);
            manager.run(&pipeline).map_err(|error| format!("at {limit}: {error}"))?;
            run(manager.module()).map_err(|fault| format!("at {limit}: {fault}"))?;
            if manager.rewrites_seen() <= limit {
                break;
            }
        }
        Ok(())
    });
}

#[test]
fn a_constant_goes_down_a_deep_chain_and_back() {
    const DEPTH: usize = 3000;
    let mut text = String::new();
    for link in 0..=DEPTH {
        let (callee, body) = match link {
            DEPTH => (String::new(), "v3 = ineg v0".to_owned()),
            _ => (
                format!("fn0 = colocated %f{}(i64) -> i64", link + 1),
                format!(
                    "v1 = iconst.i64 1\n v2 = iadd v{}, v1\n v3 = call fn0(v2)",
                    u8::from(link == 0)
                ),
            ),
        };
        let linkage = if link == 0 { "export" } else { "local" };
        writeln!(
            text,
            ";! linkage %f{link} {linkage}\nfunction %f{link}(i64) -> i64 {{\n {callee}\nblock0(v0: i64):\n {body}\n return v3\n}}"
        )
        .unwrap();
    }
    let manager = optimize(read("chain", &text).unwrap(), "").unwrap();
    let expected = format!("function %f0\n  argument v0: any\n  result 0: -{}\n", DEPTH + 1);
    assert!(report(&manager, Format::Text).starts_with(&expected));
}
