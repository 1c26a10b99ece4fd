//! Names of symbols, independent of any one function's name table.

use std::fmt;
use std::sync::Arc;

use cranelift_codegen::ir::{
    ExternalName, Function, KnownSymbol, LibCall, UserExternalName, UserFuncName,
};

/// A symbol's name, as CLIF spells it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Name {
    /// `%name`, held without the `%`.
    Text(Arc<str>),
    /// `u0:7`.
    User(UserExternalName),
    /// A routine that Cranelift knows, such as `%Memcpy`.
    LibCall(LibCall),
    /// A symbol that the linker provides, such as `%ElfGlobalOffsetTable`.
    Known(KnownSymbol),
    /// The function at a constant address, such as `0x7f001000`. It is only there to have a model.
    Address(u64),
}

impl Name {
    /// The name `%text`.
    pub fn text(text: &str) -> Self {
        Self::Text(text.into())
    }

    /// The name `uNAMESPACE:INDEX`.
    pub fn user(namespace: u32, index: u32) -> Self {
        Self::User(UserExternalName { namespace, index })
    }

    /// Reads `%name` or `u0:7`.
    pub fn parse(spelling: &str) -> Option<Self> {
        let Some(text) = spelling.strip_prefix('%') else {
            let (namespace, index) = spelling.strip_prefix('u')?.split_once(':')?;
            return Some(Self::user(namespace.parse().ok()?, index.parse().ok()?));
        };
        is_identifier(text).then(|| Self::of_identifier(text))
    }

    /// Reads an address in hexadecimal, such as `0x7f001000`.
    pub fn parse_address(spelling: &str) -> Option<Self> {
        let digits = spelling.strip_prefix("0x")?.replace('_', "");
        u64::from_str_radix(&digits, 16).ok().map(Self::Address)
    }

    /// What `%text` means in CLIF.
    pub(crate) fn of_identifier(text: &str) -> Self {
        match (text.parse(), text.parse()) {
            (Ok(known), _) => Self::Known(known),
            (_, Ok(libcall)) => Self::LibCall(libcall),
            _ => Self::text(text),
        }
    }

    /// Whether `%text` reads back as `Name::Text`.
    pub(crate) fn is_plain_identifier(text: &str) -> bool {
        is_identifier(text)
            && text.parse::<KnownSymbol>().is_err()
            && text.parse::<LibCall>().is_err()
    }

    /// The name that `func` gives itself.
    pub fn of_function(func: &Function) -> Self {
        match &func.name {
            UserFuncName::User(name) => Self::User(name.clone()),
            UserFuncName::Testcase(name) => Self::text(&String::from_utf8_lossy(name.raw())),
        }
    }

    /// What `name` means inside `func`, unless its table of numbered names lacks the entry.
    pub fn of_external(func: &Function, name: &ExternalName) -> Option<Self> {
        Some(match name {
            ExternalName::User(entry) => {
                Self::User(func.params.user_named_funcs().get(*entry)?.clone())
            }
            ExternalName::TestCase(name) => Self::text(&String::from_utf8_lossy(name.raw())),
            ExternalName::LibCall(libcall) => Self::LibCall(*libcall),
            ExternalName::KnownSymbol(known) => Self::Known(*known),
        })
    }

    pub(crate) fn to_external(&self, func: &mut Function) -> ExternalName {
        match self {
            Self::Text(text) => ExternalName::testcase(text.as_bytes()),
            Self::User(name) => {
                ExternalName::User(func.declare_imported_user_function(name.clone()))
            }
            Self::LibCall(libcall) => ExternalName::LibCall(*libcall),
            Self::Known(known) => ExternalName::KnownSymbol(*known),
            Self::Address(_) => ExternalName::testcase(self.to_string()),
        }
    }

    pub(crate) fn to_function_name(&self) -> UserFuncName {
        match self {
            Self::User(name) => UserFuncName::User(name.clone()),
            _ => UserFuncName::testcase(&self.to_string()[1..]),
        }
    }
}

fn is_identifier(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => write!(f, "%{text}"),
            Self::User(name) => write!(f, "{name}"),
            Self::LibCall(libcall) => write!(f, "%{libcall}"),
            Self::Known(known) => write!(f, "%{known}"),
            Self::Address(address) => write!(f, "{address:#x}"),
        }
    }
}
