//! Every pass keeps its hands off a function that is to be left alone, and the program still works.

use std::fs;
use std::path::Path;

use clipo::Optimizer;
use clipo::ir::FunctionAttribute::LeaveAlone;

use crate::{check_all, clif_files, read, run};

#[test]
fn any_function_of_any_program_can_be_left_alone() {
    let optimizer = Optimizer::default();
    check_all(&clif_files(Path::new("filetests")), |path| {
        let text = fs::read_to_string(path).map_err(|error| error.to_string())?;
        let input = read(&path.to_string_lossy(), &text)?;
        // Every other function, and then the rest.
        for first in 0..2 {
            let mut module = input.clone();
            let chosen: Vec<_> = input.symbols().functions().skip(first).step_by(2).collect();
            chosen.iter().for_each(|&function| module.edit().set_attribute(function, LeaveAlone));
            let output = optimizer.run(module).map_err(|error| error.to_string())?;
            if let Some(&changed) =
                chosen.iter().find(|&&it| output.definition_text(it) != input.definition_text(it))
            {
                return Err(format!("{} changed", input.symbols().name(changed)));
            }
            run(&output)?;
        }
        Ok(())
    });
}
