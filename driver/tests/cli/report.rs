//! `--report`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::{Folder, PROGRAM, driver};

/// A linker's name that would end the data and run, if it were ever taken for markup.
const MARKUP: &str = "</script><img src=x onerror=document.title='run'><!--";

fn folder_with_report() -> Folder {
    let folder = Folder::new();
    folder.write("p.clif", format!(";! symbol %double \"{MARKUP}\"\n{PROGRAM}"));
    let outcome = folder.driver(&["-O", "--export=main", "--report=p.html", "p.clif"]);
    assert_eq!(outcome.prints("function %main").stderr, "");
    folder
}

fn embedded(page: &str, id: &str) -> Value {
    let (_, rest) = page.split_once(&format!("id=\"{id}\">")).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

#[test]
fn the_page_has_the_passes_and_both_sides_of_each_function() {
    let page = folder_with_report().read("p.html");
    let summary = embedded(&page, "summary");
    assert!(summary["passes"].as_array().unwrap().iter().any(|pass| pass["changed"] != 0));
    let functions = summary["functions"].as_array().unwrap();
    let [double, main] = ["%double", "%main"].map(|name| {
        let number = functions.iter().position(|function| function["name"] == name).unwrap();
        embedded(&page, &format!("function-{number}"))
    });
    assert_eq!(double["before"]["callers"], json!([["%main", false]]));
    assert!(double["after"].is_null());
    assert!(main["after"]["code"].as_str().unwrap().contains("iconst.i32 42"));
    assert_eq!(main["before"]["graph"]["nodes"][0]["symbols"], json!(["%count"]));
    assert_ne!(main["remarks"], json!([]));
    assert!(!page.contains("<img") && functions.iter().any(|function| function["link"] == MARKUP));
}

#[test]
fn a_report_changes_no_output_and_a_bad_path_is_an_error() {
    assert_eq!(driver(&["-O", "--report=p.html"]).succeeds().stdout, driver(&["-O"]).stdout);
    driver(&["--report=missing/p.html"]).fails(1, "cannot write missing/p.html");
}

/// What headless Chromium makes of the page at `place`. With `CLIPO_SCREENSHOTS` set to a folder, it
/// leaves a picture there too.
fn render(folder: &Folder, place: &str) -> String {
    let mut chromium = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom \
                 --disable-background-networking --disable-component-update --window-size=1500,950";
    chromium.args(flags.split_whitespace());
    chromium.arg(format!("--user-data-dir={}", folder.path("profile").display()));
    // Chromium refuses to start its sandbox as root.
    if Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n") {
        chromium.arg("--no-sandbox");
    }
    if let Some(pictures) = std::env::var_os("CLIPO_SCREENSHOTS") {
        let name = format!("page-{}.png", place.replace(|c: char| !c.is_alphanumeric(), "-"));
        chromium.arg(format!("--screenshot={}", Path::new(&pictures).join(name).display()));
    }
    let url = format!("file://{}#{place}", folder.path("p.html").display());
    let page = String::from_utf8(chromium.arg(url).output().unwrap().stdout).unwrap();
    page.split_once("</main>").expect("Chromium shows the page").0.to_owned()
}

#[test]
#[ignore = "needs Chromium"]
fn names_stay_text_in_a_browser() {
    let shown = render(&folder_with_report(), "f=%25double");
    assert!(
        shown.contains("&lt;/script&gt;&lt;img") && shown.contains("<title>%double"),
        "{shown}"
    );
    assert!(shown.contains("The passes removed this function."));
}

#[test]
#[ignore = "needs Chromium and the corpus"]
fn a_browser_shows_each_part_of_a_large_program() {
    let beside_checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared");
    let shared = std::env::var_os("CLIPO_SHARED").map_or(beside_checkout, PathBuf::from);
    let folder = Folder::new();
    let file = fs::File::create(folder.path("sqlite.clif")).unwrap();
    let mut unpack = Command::new("xz");
    assert!(
        unpack
            .arg("-dc")
            .arg(shared.join("corpus/sqlite.clif.xz"))
            .stdout(file)
            .status()
            .unwrap()
            .success()
    );
    folder.driver(&["-O", "--emit=none", "--report=p.html", "sqlite.clif"]).succeeds();

    let overview = render(&folder, "");
    assert!(overview.contains("<td>inline</td>") && overview.contains("Show more"));
    let code = render(&folder, "f=%25sqlite3VdbeExec&q=vdbeexec");
    assert!(code.contains("class=\"added\"") && code.contains("class=\"removed\""));
    assert!(!code.contains("sqlite3Malloc</span>"), "the search hides other functions");
    assert!(render(&folder, "f=%25sqlite3VdbeExec&tab=remarks").contains("<td>applied</td>"));
    assert!(render(&folder, "f=%25sqlite3Malloc&tab=calls").contains("through a pointer"));
    assert!(render(&folder, "f=%25sqlite3VdbeExec&tab=graph").contains("class=\"link\""));
}
