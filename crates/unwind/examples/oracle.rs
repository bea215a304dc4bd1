//! Single-steps a command, and judges the walker at every instruction.
//!
//!     oracle STEP-LIMIT INTERRUPT-EVERY COMMAND...
//!
//! Either number may be 0, for none.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/oracle"]
mod oracle {
    pub mod arch;
    pub mod shadow;
    pub mod stepper;
    pub mod target;
    pub mod verdict;
}

fn main() -> Result<(), &'static str> {
    let mut arguments = std::env::args_os().skip(1);
    let mut number = || {
        let number = arguments
            .next()
            .and_then(|text| text.to_str()?.parse().ok());
        let number: u64 = number.ok_or("usage: oracle STEP-LIMIT INTERRUPT-EVERY COMMAND...")?;
        Ok((number > 0).then_some(number))
    };
    let run = oracle::stepper::Run {
        step_limit: number()?,
        interrupt_every: number()?,
        command: arguments.collect(),
    };
    println!("{}", oracle::verdict::judge(&run));
    Ok(())
}
