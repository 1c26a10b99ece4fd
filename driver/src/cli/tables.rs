//! `--list-passes`, `--stats` and `--time-passes`.

use std::time::Duration;

use clipo::manager::{PassKind, Registry, Stats};

pub(crate) fn passes(registry: &Registry) -> String {
    let kinds = [
        (PassKind::Pipeline, "Pipelines"),
        (
            PassKind::Analysis,
            "Analyses: naming one turns it on for later passes, and --print shows it",
        ),
        (PassKind::Transform, "Transforms"),
    ];
    let mut text = String::new();
    for (kind, title) in kinds {
        text += &format!("{title}\n");
        for pass in registry.passes().filter(|pass| pass.kind == kind) {
            text += &format!("  {:<16}{}\n", pass.name, pass.summary);
            if !pass.options.is_empty() {
                text += &format!("  {:<16}options: {}\n", "", pass.options.join(", "));
            }
        }
        text += "\n";
    }
    text + "Options go in angle brackets, and `repeat` runs a list until it changes nothing:\n  \
            --passes='local-dsa<no-fields>,repeat<max=3>(ipsccp,inline)'\n"
}

pub(crate) fn stats(stats: &Stats) -> String {
    let mut text = format!("{:<16}{:>10}  counter\n", "pass", "count");
    for pass in &stats.passes {
        let changed = ("definitions changed", pass.changed as u64);
        for (counter, count) in pass.counters.iter().chain((pass.changed > 0).then_some(&changed)) {
            text += &format!("{:<16}{count:>10}  {counter}\n", pass.name);
        }
    }
    let width = stats.analyses.iter().map(|row| row.name.len()).fold(16, usize::max);
    text += &format!("\n{:<width$}  computed    reused   updated   dropped\n", "analysis");
    for row in &stats.analyses {
        let counts =
            [row.computed, row.reused, row.updated, row.dropped].map(|n| format!("{n:>10}"));
        text += &format!("{:<width$}{}\n", row.name, counts.concat());
    }
    text
}

/// The first of `stages` comes before the passes, and the others after them.
pub(crate) fn times(stats: &Stats, stages: &[(&str, Duration)]) -> String {
    let passes = stats.passes.iter().map(|pass| (pass.name, pass.time));
    let passes = passes.chain([("between passes", stats.between_passes)]);
    let (before, after) = stages.split_at(1);
    let rows: Vec<_> = before.iter().copied().chain(passes).chain(after.iter().copied()).collect();
    let total: Duration = rows.iter().map(|&(_, time)| time).sum();
    let ms = |time: Duration| time.as_secs_f64() * 1e3;
    let percent = |part: Duration, whole: Duration| 100.0 * ms(part) / ms(whole).max(1e-9);

    let mut text = format!("{:<20}{:>10}{:>8}\n", "stage", "ms", "share");
    for (name, time) in rows.into_iter().chain([("total", total)]) {
        text += &format!("{name:<20}{:>10.1}{:>7.1}%\n", ms(time), percent(time, total));
    }
    if !stats.schedules.is_empty() {
        text += &format!("\n{:<20}     tasks   work ms  critical path ms  path/work\n", "schedule");
    }
    for run in &stats.schedules {
        let work = ms(run.work);
        let path = ms(run.critical_path);
        let share = percent(run.critical_path, run.work);
        text +=
            &format!("{:<20}{:>10}{work:>10.1}{path:>18.1}{share:>10.1}%\n", run.name, run.tasks);
    }
    text
}
