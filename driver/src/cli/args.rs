//! The flags.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{Parser, ValueEnum, value_parser};
use clipo::ir::Assumption;

const EXAMPLES: &str = "\
Examples:
  driver --passes=bu-dsa,ipsccp p.clif               propagate constants, and print the module
  driver -O --export=main --emit=obj -o p.o p.clif   optimize a whole program for `cc p.o`
  driver -O --run p.clif                             check the `; run:` lines after -O
  driver --advise p.clif                             what could the front end say to gain more?
  driver -O --stats --emit=none dump/                read a folder from Wasmtime or rustc
  driver --query='alias %f v1 v2' p.clif             can two addresses overlap?
  driver --print=td-dsa --format=dot --function=f p.clif | dot -Tsvg > f.svg

The exit status is 1 for bad input, a failed run line or a finding of --lint, 2 for bad usage and 3 for
a bug in clipo. RUST_LOG=info traces the passes.";

/// Optimizes and analyses whole programs of Cranelift IR (CLIF).
#[derive(Debug, Parser)]
#[command(name = "driver", version, after_help = EXAMPLES)]
pub(crate) struct Args {
    /// CLIF files, or folders of them, to link into one module; `-` is standard input
    #[arg(value_name = "FILE", required_unless_present = "list_passes")]
    pub(crate) inputs: Vec<PathBuf>,

    /// Run these passes, such as `bu-dsa,ipsccp` or `repeat(ipsccp,inline)`
    #[arg(long, value_name = "LIST")]
    pub(crate) passes: Vec<String>,
    /// Run the pipeline of a level, before any --passes. Write -O1, -O2 or -O, -O3, or -Os
    #[arg(short = 'O', value_name = "LEVEL", value_parser = ["1", "2", "3", "s"])]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "2")]
    pub(crate) levels: Vec<String>,
    /// List the passes and their options
    #[arg(long)]
    pub(crate) list_passes: bool,
    /// Use this many threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub(crate) threads: Option<u16>,

    /// Export these definitions, and make every other one `local`
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = "The program")]
    pub(crate) export: Option<Vec<String>>,
    /// Declare all that a function does, such as `%gc_new allocates(zeroed) size(0) collected`
    #[arg(long, value_name = "NAME CLAUSES", help_heading = "The program")]
    pub(crate) model: Vec<String>,
    /// Give a function attributes: `inline(always)`, `inline(never)`, `cold` or `leave-alone`
    #[arg(long, value_name = "NAME ATTRIBUTES", help_heading = "The program")]
    pub(crate) attribute: Vec<String>,
    /// Declare that each call of these functions returns a new object
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = "The program")]
    pub(crate) allocator: Vec<String>,
    /// Promise this of all the code, such as `no-volatile`
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = "The program")]
    pub(crate) assume: Vec<Assumption>,
    /// Assume nothing of `malloc`, `memcpy` and the rest of the C library
    #[arg(long, help_heading = "The program")]
    pub(crate) no_library_models: bool,
    /// Make the program count what it does, and write that to FILE when it ends
    #[arg(long, value_name = "FILE", help_heading = "The program", conflicts_with = "profile_use")]
    pub(crate) profile_generate: Option<PathBuf>,
    /// Optimize for what FILE has counted; several add up
    #[arg(long, value_name = "FILE", help_heading = "The program")]
    pub(crate) profile_use: Vec<PathBuf>,

    /// What to make of the module [default: clif; with --run, --lint, --advise, --query or --print, none]
    #[arg(long, value_name = "KIND", help_heading = "Output")]
    pub(crate) emit: Option<Emit>,
    /// Write here, whole or not at all, and not to standard output
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    pub(crate) output: Option<PathBuf>,
    /// Compile the module and check its `; run:` lines
    #[arg(long, help_heading = "Output")]
    pub(crate) run: bool,
    /// Report what can be seen of a broken assumption or promise in the input, and fail if any is
    #[arg(long, help_heading = "Output")]
    pub(crate) lint: bool,
    /// List what the front end could say to make the code faster, from what gains most
    #[arg(long, help_heading = "Output")]
    pub(crate) advise: bool,
    /// Answer `alias %f v1 v2`, `callees %f v3`, `modref %f %data`, `escapes %f v1` or `users %name`
    #[arg(long, value_name = "TEXT", help_heading = "Output")]
    pub(crate) query: Vec<String>,
    /// Show an analysis, such as callgraph, td-dsa, alias-eval, trouts or ipsccp
    #[arg(long, value_name = "NAME", help_heading = "Output")]
    pub(crate) print: Vec<String>,
    /// The form of --print, and of a plain --remarks
    #[arg(long, default_value = "text", help_heading = "Output")]
    pub(crate) format: Format,
    /// Confine --print, --print-after, --print-changed and --remarks to one function
    #[arg(long, value_name = "NAME", help_heading = "Output")]
    pub(crate) function: Option<String>,
    /// Also write one HTML page: each pass's effect, and each function's code, remarks and DS graph
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub(crate) report: Option<PathBuf>,

    /// Show what each pass counted, and how often each analysis was computed
    #[arg(long, help_heading = WATCHING)]
    pub(crate) stats: bool,
    /// Show the time of each stage, and how far the work can be spread over cores
    #[arg(long, help_heading = WATCHING)]
    pub(crate) time_passes: bool,
    /// Show what each pass did and what it could not do, with places and reasons
    #[arg(long, value_name = "FORMAT", num_args = 0..=1, require_equals = true)]
    #[arg(help_heading = WATCHING)]
    pub(crate) remarks: Option<Option<RemarkFormat>>,
    /// Show the module after each run of these passes, or of `all`
    #[arg(long, value_name = "PASS", value_delimiter = ',', help_heading = WATCHING)]
    pub(crate) print_after: Vec<String>,
    /// Show what each pass changes, as a diff
    #[arg(long, help_heading = WATCHING)]
    pub(crate) print_changed: bool,
    /// Verify the module after each pass, and not only at the end
    #[arg(long, help_heading = WATCHING)]
    pub(crate) verify_each: bool,
    /// After each pass, check the results that were kept against fresh ones
    #[arg(long, help_heading = WATCHING)]
    pub(crate) verify_analyses: bool,
    /// Make only the first N rewrites, to find the one that breaks a program
    #[arg(long, value_name = "N", help_heading = WATCHING)]
    pub(crate) opt_bisect_limit: Option<u64>,
}

const WATCHING: &str = "Watching the passes, on standard error";

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Emit {
    Clif,
    Obj,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
    Dot,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum RemarkFormat {
    /// Those that say the same of a function share a line
    Text,
    /// A line for each
    All,
    Json,
}

impl Args {
    pub(crate) fn of_process() -> Self {
        // clap knows no short flag whose value must touch it, and `-O p.clif` has none.
        let respell = |word: OsString| match word.to_str().and_then(|word| word.strip_prefix("-O"))
        {
            Some(more) if !more.is_empty() && more.bytes().all(|byte| byte == b'O') => {
                vec!["-O".into(); 1 + more.len()]
            }
            Some(level) if level.len() == 1 && level != "o" => vec![format!("-O={level}").into()],
            _ => vec![word],
        };
        Self::parse_from(std::env::args_os().flat_map(respell))
    }

    /// The text of the whole pipeline.
    pub(crate) fn pipeline(&self) -> String {
        let levels = self.levels.iter().map(|level| format!("O{level}"));
        let lists = self.passes.iter().map(|list| list.trim()).filter(|list| !list.is_empty());
        match levels.chain(lists.map(String::from)).collect::<Vec<_>>().join(",") {
            none if none.is_empty() && self.advise => "O2".into(),
            pipeline => pipeline,
        }
    }

    /// Whether answers or reports take the place of the module.
    pub(crate) fn asks(&self) -> bool {
        self.advise || !(self.query.is_empty() && self.print.is_empty())
    }

    /// The inputs, in a few words.
    pub(crate) fn title(&self) -> String {
        match &self.inputs[..] {
            [first, _, ..] => format!("{} and {} more", first.display(), self.inputs.len() - 1),
            inputs => inputs.iter().map(|only| only.display().to_string()).collect(),
        }
    }

    pub(crate) fn wants_json_remarks(&self) -> bool {
        self.remarks.is_some_and(|format| match format {
            Some(format) => format == RemarkFormat::Json,
            None => self.format == Format::Json,
        })
    }

    /// What becomes of the module.
    pub(crate) fn emit(&self) -> Emit {
        let is_unwanted = self.asks() || ((self.run || self.lint) && self.output.is_none());
        self.emit.unwrap_or(if is_unwanted { Emit::None } else { Emit::Clif })
    }

    /// The file of `-o`, unless that is standard output.
    pub(crate) fn output_file(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| path.as_os_str() != "-")
    }

    /// A shell command that runs the same passes on the same program, with every check on.
    pub(crate) fn reproducer(&self) -> String {
        let mut words = vec!["driver".to_owned(), format!("--passes={}", self.pipeline())];
        words.extend(self.export.iter().map(|names| format!("--export={}", names.join(","))));
        words.extend(self.model.iter().map(|model| format!("--model={model}")));
        words.extend(self.attribute.iter().map(|text| format!("--attribute={text}")));
        words.extend(self.allocator.iter().map(|name| format!("--allocator={name}")));
        words.extend(self.assume.iter().map(|assumption| format!("--assume={assumption}")));
        words.extend(self.no_library_models.then(|| "--no-library-models".into()));
        words.extend(
            self.profile_generate.iter().map(|it| format!("--profile-generate={}", it.display())),
        );
        words.extend(self.profile_use.iter().map(|it| format!("--profile-use={}", it.display())));
        words.extend(self.advise.then(|| "--advise".into()));
        words.extend(self.verify_analyses.then(|| "--verify-analyses".into()));
        words.extend(self.opt_bisect_limit.map(|limit| format!("--opt-bisect-limit={limit}")));
        words.extend(["--verify-each", "--threads=1", "--emit=none"].map(String::from));
        words.extend(self.inputs.iter().map(|path| path.display().to_string()));
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_=,./%:".contains(c);
        let quoted = words.into_iter().map(|word| match word.chars().all(is_plain) {
            true => word,
            false => format!("'{}'", word.replace('\'', r"'\''")),
        });
        quoted.collect::<Vec<_>>().join(" ")
    }
}
