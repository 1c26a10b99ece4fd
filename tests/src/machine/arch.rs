//! The processors that programs are run on: this one, and others under `qemu-user`.

use std::fs;
use std::io;
use std::path::Path;
use std::process::Command;

use clap::ValueEnum;

/// A processor that Cranelift has a back end for, under Linux.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[expect(missing_docs, reason = "each is named as in a target triple")]
pub enum Arch {
    #[value(name = "x86_64")]
    X86_64,
    Aarch64,
    S390x,
    Riscv64,
}

/// The instructions that a program for x86-64 may use. Cranelift lowers vectors differently for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Features {
    /// SSE2, which every such processor has
    Baseline,
    /// x86-64-v2
    Sse4,
    /// x86-64-v3
    Avx2,
}

impl Features {
    /// Those that this machine can run.
    pub fn of_host() -> Vec<Self> {
        cfg_select! {
            all(target_arch = "x86_64", target_os = "linux") => {
                let optional = [
                    is_x86_feature_detected!("sse4.2").then_some(Self::Sse4),
                    is_x86_feature_detected!("avx2").then_some(Self::Avx2),
                ];
                [Self::Baseline].into_iter().chain(optional.into_iter().flatten()).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The `target` line of a module that may use them.
    pub fn header(self) -> &'static str {
        match self {
            Self::Baseline => "target x86_64\n",
            Self::Sse4 => "target x86_64 x86-64-v2\n",
            Self::Avx2 => "target x86_64 x86-64-v3\n",
        }
    }
}

impl Arch {
    /// This machine's, if it runs Linux.
    pub fn host() -> Option<Self> {
        Self::from_str(std::env::consts::ARCH, false).ok().filter(|_| cfg!(target_os = "linux"))
    }

    /// Its name in a target triple.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
            Self::S390x => "s390x",
            Self::Riscv64 => "riscv64",
        }
    }

    /// The `target` line of a module for it, with vector instructions.
    pub fn header(self) -> String {
        let features = if self == Self::Riscv64 { " has_v" } else { "" };
        format!("target {}{features}\n", self.name())
    }

    /// Whether C code relies on its caller to extend an `int` to a whole register.
    pub fn extends_arguments(self) -> bool {
        matches!(self, Self::S390x | Self::Riscv64)
    }

    fn is_emulated(self) -> bool {
        Self::host() != Some(self)
    }

    /// Makes `executable` of some C `source`, and of `more` objects and flags.
    pub fn build(self, source: &str, more: &[&str], executable: &Path) -> io::Result<()> {
        let file = executable.with_extension("c");
        fs::write(&file, source)?;
        let name = format!("{}-linux-gnu-gcc", self.name());
        let mut compiler = Command::new(if self.is_emulated() { &name } else { "cc" });
        compiler.args(self.is_emulated().then_some("-static"));
        compiler.arg("-O1").arg(file).args(more).args(["-lm", "-o"]).arg(executable);
        let fault = |cause: &dyn std::fmt::Display| {
            io::Error::other(format!("cannot compile C for {}: {cause}", self.name()))
        };
        let output = compiler.output().map_err(|error| fault(&error))?;
        match output.status.success() {
            true => Ok(()),
            false => Err(fault(&String::from_utf8_lossy(&output.stderr))),
        }
    }

    /// The command that runs `executable`.
    pub fn command(self, executable: &Path) -> Command {
        if !self.is_emulated() {
            return Command::new(executable);
        }
        let mut qemu = Command::new(format!("qemu-{}", self.name()));
        if self == Self::Riscv64 {
            qemu.args(["-cpu", "rv64,v=true,vext_spec=v1.0"]);
        }
        qemu.arg(executable);
        qemu
    }
}
