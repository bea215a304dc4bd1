//! The true call stack, from watching each instruction run. It reads no unwind information.

use std::collections::HashMap;
use std::rc::Rc;

/// What an instruction may do to the call stack.
#[derive(Clone, Copy, PartialEq)]
pub enum Instruction {
    Call,
    Return,
    IndirectJump,
    Syscall,
    Other,
}

struct Caller {
    /// The address that stands for the frame: inside its call, if it made one.
    place: u64,
    /// Its stack pointer, once it runs again.
    sp: u64,
    outer: Callers,
}

type Callers = Option<Rc<Caller>>;

#[derive(Clone, Default)]
pub struct Shadow {
    callers: Callers,
    /// The callers of each place that a call returns to, by its pc and stack pointer. This finds
    /// the stack that `ret`, `longjmp` or `setcontext` resumes.
    resumptions: HashMap<(u64, u64), Callers>,
}

impl Shadow {
    /// The callers' addresses, innermost first.
    pub fn places(&self) -> impl Iterator<Item = u64> {
        self.chain().map(|caller| caller.place)
    }

    /// The callers' stack pointers, innermost first.
    #[cfg(target_arch = "x86_64")]
    pub fn stack_pointers(&self) -> impl Iterator<Item = u64> {
        self.chain().map(|caller| caller.sp)
    }

    /// Goes back to the stack that a call returns to at this place, if any does.
    pub fn resume(&mut self, pc: u64, sp: u64) -> bool {
        let resumed = self.resumptions.get(&(pc, sp)).cloned();
        resumed.map(|callers| self.callers = callers).is_some()
    }

    pub fn start_fiber(&mut self, trampoline: u64, sp: u64) {
        self.callers = None;
        self.push(trampoline, trampoline, sp);
    }

    /// A signal has come before the instruction at `place`.
    pub fn interrupt(&mut self, place: u64, sp: u64) {
        let outer = self.callers.take();
        self.callers = Some(Rc::new(Caller { place, sp, outer }));
    }

    pub fn pop(&mut self) {
        self.callers = self.callers.as_ref().unwrap().outer.clone();
    }

    fn chain(&self) -> impl Iterator<Item = &Caller> {
        std::iter::successors(self.callers.as_deref(), |caller| caller.outer.as_deref())
    }

    pub fn push(&mut self, place: u64, return_address: u64, sp: u64) {
        let outer = self.callers.take();
        self.resumptions.insert((return_address, sp), outer.clone());
        self.callers = Some(Rc::new(Caller { place, sp, outer }));
    }

    /// An exception lands in the frame that owns `sp`.
    pub fn land(&mut self, sp: u64) {
        while let Some(caller) = self.callers.take_if(|caller| caller.sp <= sp) {
            self.callers = caller.outer.clone();
        }
    }
}
