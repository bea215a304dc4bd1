//! A failed read cuts a walk, and never misleads it.

use rootward_unwind::{Code, Ending, Process, Walker};

use crate::arch::cursor;
use crate::stepper::{Run, step_through};
use crate::support;
use crate::target::{Files, Target};
use crate::verdict::{Verdict, true_frames};

#[derive(Clone, Copy)]
enum Fault {
    /// Every read that takes in this word.
    Word(u64),
    /// The read after this many, and no other.
    Read(u32),
    /// The search for a mapping after this many, and no other.
    Mapping(u32),
}

struct Faulty<'a> {
    target: &'a mut Target,
    fault: Fault,
    was_hit: bool,
}

fn count_down(left: &mut u32) -> bool {
    *left = left.wrapping_sub(1);
    *left == u32::MAX
}

impl Process for Faulty<'_> {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), Ending> {
        let fails = match &mut self.fault {
            Fault::Word(word) => word.wrapping_sub(address) < into.len() as u64,
            Fault::Read(left) => count_down(left),
            Fault::Mapping(_) => false,
        };
        if !fails {
            return self.target.read(address, into);
        }
        self.was_hit = true;
        into.fill(0x5a);
        Err(Ending::PageAbsent)
    }

    fn code_at(&mut self, address: u64) -> Result<Code, Ending> {
        if let Fault::Mapping(left) = &mut self.fault
            && count_down(left)
        {
            self.was_hit = true;
            return Err(Ending::MappingUnread);
        }
        self.target.code_at(address)
    }
}

#[test]
fn failed_reads_cut_and_never_mislead() {
    let directory = tempfile::tempdir().unwrap();
    for compiler in ["gcc -O2 -static", "musl-gcc -O2 -static"] {
        let run = Run {
            command: vec![support::compile(directory.path(), compiler, "tour.c").into()],
            ..Run::default()
        };
        let (mut walker, mut turn, mut cuts) = (Walker::default(), 0, [0; 3]);
        step_through(&run, &mut Files::default(), &mut |moment| {
            let (truth, start) = (true_frames(&moment), cursor(moment.registers));
            let sound = walker.walk(moment.target, start, &[]);
            turn += 1;
            let Some(slot) = moment
                .shadow
                .stack_pointers()
                .map(|it| it - 8)
                .nth(turn as usize % truth.len())
            else {
                return;
            };
            let faults = [
                Fault::Word(slot),
                Fault::Read(turn % 5),
                Fault::Mapping(turn % 2),
            ];
            for (fault, cuts) in faults.into_iter().zip(&mut cuts) {
                let mut faulty = Faulty {
                    target: moment.target,
                    fault,
                    was_hit: false,
                };
                let stack = walker.walk(&mut faulty, start, &[]);
                assert!(
                    sound.frames.starts_with(&stack.frames),
                    "{stack:x?} for {sound:x?}"
                );
                if stack != sound {
                    assert!(faulty.was_hit);
                    assert!(matches!(
                        stack.ending,
                        Ending::PageAbsent | Ending::MappingUnread
                    ));
                    *cuts += u32::from(Verdict::of(&stack, &truth) == Verdict::Cut);
                }
            }
        });
        println!("{compiler}: {cuts:?} cuts by each kind of fault in {turn} instructions");
        assert!(
            cuts.iter().all(|&count| count > turn / 20),
            "a fault was seldom hit"
        );
    }
}
