//! Builds a folder of programs from the packages that hold zlib, bzip2, Expat, Lua and SQLite.
//!
//! Cargo fetches the sources. clang turns them and a workload into LLVM IR, which is linked and put
//! in SSA form but not optimized, then lowered to CLIF. A program enters the folder only if it prints
//! what a native build does.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::lower::lower;
use crate::programs::read_text;
use crate::tools::{Tools, build_executable, cargo, run};

/// Where a program's sources are, and how they are compiled.
struct Recipe {
    name: &'static str,
    package: &'static str,
    version: &'static str,
    /// The folder of C files in the package.
    folder: &'static str,
    /// Files whose names start so are left out.
    skip: &'static [&'static str],
    defines: &'static [&'static str],
    workload: &'static str,
}

const RECIPES: [Recipe; 5] = [
    Recipe {
        name: "zlib",
        package: "libz-sys",
        version: "1.1.33",
        folder: "src/zlib",
        skip: &["gz"],
        defines: &[],
        workload: include_str!("../workloads/zlib.c"),
    },
    Recipe {
        name: "bzip2",
        package: "bzip2-sys",
        version: "0.1.13",
        folder: "bzip2-1.0.8",
        skip: &["bzip2", "dlltest", "mk251", "spewG", "unzcrash"],
        defines: &["-DBZ_NO_STDIO"],
        workload: include_str!("../workloads/bzip2.c"),
    },
    Recipe {
        name: "expat",
        package: "expat-sys",
        version: "2.1.6",
        folder: "expat/lib",
        skip: &["xmltok_"],
        defines: &[
            "-DHAVE_MEMMOVE",
            "-DXML_DTD",
            "-DXML_NS",
            "-DXML_CONTEXT_BYTES=1024",
            "-DNDEBUG",
        ],
        workload: include_str!("../workloads/expat.c"),
    },
    Recipe {
        name: "lua",
        package: "lua-src",
        version: "551.1.1",
        folder: "lua-5.4.9",
        skip: &[],
        // CLIF has no computed goto.
        defines: &["-DLUA_USE_JUMPTABLE=0"],
        workload: include_str!("../workloads/lua.c"),
    },
    Recipe {
        name: "sqlite",
        package: "libsqlite3-sys",
        version: "0.41.0",
        folder: "sqlite3",
        skip: &["wasm32"],
        defines: &["-DSQLITE_THREADSAFE=0", "-DSQLITE_OMIT_LOAD_EXTENSION"],
        workload: include_str!("../workloads/sqlite.c"),
    },
];

/// The arguments of `bench corpus`.
#[derive(Debug, clap::Args)]
pub struct Corpus {
    /// Where the programs go
    folder: PathBuf,
    /// Build only these
    #[arg(long, value_delimiter = ',', value_parser = RECIPES.map(|recipe| recipe.name))]
    only: Vec<String>,
    /// Let clang assume C's rules on aliasing, and keep its type tags
    #[arg(long)]
    type_tags: bool,
    #[command(flatten)]
    tools: Tools,
}

impl Corpus {
    /// Builds the programs, and tells `report` of each.
    pub fn build(&self, mut report: impl FnMut(String)) -> Result<()> {
        let driver = self.tools.find_driver()?;
        fs::create_dir_all(&self.folder)?;
        let is_wanted = |name| self.only.is_empty() || self.only.iter().any(|only| only == name);
        for recipe in RECIPES.iter().filter(|recipe| is_wanted(recipe.name)) {
            let summary = self.build_one(recipe, &driver);
            report(summary.with_context(|| format!("cannot build {}", recipe.name))?);
        }
        Ok(())
    }

    fn build_one(&self, recipe: &Recipe, driver: &Path) -> Result<String> {
        let scratch = tempfile::tempdir()?;
        let scratch = scratch.path();
        let library = fetch(recipe, &scratch.join("fetch"))?.join(recipe.folder);
        fs::write(scratch.join("common.h"), include_str!("../workloads/common.h"))?;
        fs::write(scratch.join("workload.c"), recipe.workload)?;
        let mut sources = c_files(&library, recipe.skip)?;
        sources.push(scratch.join("workload.c"));

        let clang = || {
            let mut clang = self.tools.llvm("clang");
            clang.current_dir(scratch).arg("-I").arg(&library).args(recipe.defines).args(&sources);
            let aliasing =
                if self.type_tags { "-fstrict-aliasing" } else { "-fno-strict-aliasing" };
            clang.args(["-w", aliasing, "-ffp-contract=off"]);
            clang
        };
        run(clang().args(["-lm", "-o", "native"]))?;
        // Without `-O`, clang would mark every function as not to be optimized by the peer.
        let unoptimized =
            ["-O1", "-Xclang=-disable-llvm-passes", "-Xclang=-disable-lifetime-markers"];
        run(clang().args(unoptimized).args(["-c", "-emit-llvm"]))?;
        let parts = sources
            .iter()
            .filter_map(|file| Some(file.with_extension("bc").file_name()?.to_owned()));
        run(self.tools.llvm("llvm-link").current_dir(scratch).args(parts).arg("-o=linked"))?;
        run(self.tools.llvm("opt").current_dir(scratch).args([
            "-passes=elim-avail-extern,internalize,globaldce,function(mem2reg)",
            "-internalize-public-api-list=main",
            "-S",
            "-o=ll",
            "linked",
        ]))?;

        let module = lower(&read_text(&scratch.join("ll"))?)?;
        fs::write(scratch.join("clif"), module.to_text())?;
        build_executable(driver, &[], &scratch.join("clif"), &scratch.join("lowered"))?;
        for (file, args) in [("quick.expected", &["1"][..]), ("expected", &[])] {
            let [native, lowered] =
                ["native", "lowered"].map(|name| run(Command::new(scratch.join(name)).args(args)));
            let expected = native?.stdout;
            ensure!(
                lowered?.stdout == expected,
                "as CLIF it does not print what a native build does"
            );
            fs::write(scratch.join(file), expected)?;
        }
        for extension in ["ll", "clif", "expected", "quick.expected"] {
            let file = self.folder.join(format!("{}.{extension}", recipe.name));
            fs::copy(scratch.join(extension), file)?;
        }
        let (functions, insts) = (module.bodies().count(), module.inst_count());
        Ok(format!("{}: {functions} functions, {insts} instructions", recipe.name))
    }
}

/// Has cargo download the package, by way of an empty crate in `folder` that depends on it.
fn fetch(recipe: &Recipe, folder: &Path) -> Result<PathBuf> {
    let Recipe { package, version, .. } = recipe;
    let manifest = format!(
        "[workspace]\n[package]\nname = 'fetch'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n\
         [dependencies]\n{package} = {{ version = '={version}', default-features = false }}\n"
    );
    fs::create_dir(folder)?;
    fs::write(folder.join("Cargo.toml"), manifest)?;
    let mut describe = cargo();
    describe.args(["metadata", "--format-version=1", "--manifest-path"]);
    let described = run(describe.arg(folder.join("Cargo.toml")))?;
    let metadata: serde_json::Value = serde_json::from_slice(&described.stdout)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let manifest = packages.find(|found| found["name"] == *package);
    let root = manifest.and_then(|found| Path::new(found["manifest_path"].as_str()?).parent());
    Ok(root.with_context(|| format!("cargo did not fetch {package}"))?.to_owned())
}

fn c_files(folder: &Path, skip: &[&str]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.ends_with(".c") && !skip.iter().any(|prefix| name.starts_with(prefix)) {
            files.push(folder.join(name));
        }
    }
    files.sort();
    Ok(files)
}
