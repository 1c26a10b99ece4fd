//! Cranelift's verifier, over a whole module.

use cranelift_codegen::settings::{self, Flags};
use cranelift_codegen::verifier::verify_function;
use rayon::prelude::*;

use crate::{Module, Name, Place};

/// A function that is not valid CLIF.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{function} is invalid: {cause}")]
#[non_exhaustive]
pub struct VerifyError {
    /// The function.
    pub function: Name,
    /// Where the fault is in the input.
    pub place: Option<Place>,
    /// What the verifier says.
    pub cause: String,
}

impl Module {
    /// Checks every function, and reports the first that is invalid.
    pub fn verify(&self) -> Result<(), VerifyError> {
        let flags = Flags::new(settings::builder());
        let bodies: Vec<_> = self.bodies().collect();
        let fault = bodies.par_iter().find_map_first(|&(symbol, body)| {
            let errors = verify_function(body.func(), &flags).err()?;
            Some(VerifyError {
                function: self.symbols.name(symbol).clone(),
                place: body.place(None),
                cause: errors.to_string(),
            })
        });
        fault.map_or(Ok(()), Err)
    }
}
