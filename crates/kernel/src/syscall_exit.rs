//! The hooks that finish parked walks at syscall exit.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock, OnceLock};

use libbpf_rs::btf::{Btf, types};
use libbpf_rs::{AsRawLibbpf, Link, OpenObject};
use libbpf_sys::{
    BPF_ADD, BPF_ALU64, BPF_CALL, BPF_EXIT, BPF_F_SLEEPABLE, BPF_FUNC_copy_from_user, BPF_JMP,
    BPF_MOV, BPF_PROG_TYPE_TRACING, BPF_TRACE_RAW_TP, BPF_X,
};

use crate::arch::SEES_FAULTS;
use crate::bpf::state;
use crate::error::{During, Error};
use crate::{Bpf, lock};

/// The hooks stay this long after a walk last needed them.
const LINGER_NS: u64 = 2_000_000_000;

const PROGRAM: &CStr = c"rw_on_syscall_exit";
const LICENSE: &CStr = c"Dual MIT/GPL";

/// The kernel's BTF IDs for `sys_exit`, and for a tracepoint where nothing may sleep.
static TRACEPOINTS: LazyLock<[u32; 2]> = LazyLock::new(|| {
    let btf = Btf::from_vmlinux().ok();
    ["btf_trace_sys_exit", "btf_trace_sched_switch"].map(|name| {
        let found = btf
            .as_ref()
            .and_then(|it| it.type_by_name::<types::Typedef<'_>>(name));
        found.map_or(0, |it| it.type_id().into())
    })
});

/// Whether a program may sleep at syscall exit. Linux 6.1 loads a sleepable program for any
/// tracepoint, so that counts only if the kernel refuses one that could not work.
pub(crate) fn may_sleep() -> bool {
    let instruction = |code: u32, register: u8, source: u8, imm: i32| {
        let mut made = libbpf_sys::bpf_insn {
            code: code as u8,
            imm,
            ..Default::default()
        };
        made.set_dst_reg(register);
        made.set_src_reg(source);
        made
    };
    let set = |register, value| instruction(BPF_ALU64 | BPF_MOV, register, 0, value);
    // bpf_copy_from_user(8 bytes of stack, 8, NULL); return 0;
    let trial = Relocated {
        instructions: vec![
            instruction(BPF_ALU64 | BPF_MOV | BPF_X, 1, 10, 0),
            instruction(BPF_ALU64 | BPF_ADD, 1, 0, -8),
            set(2, 8),
            set(3, 0),
            instruction(BPF_JMP | BPF_CALL, 0, 0, BPF_FUNC_copy_from_user as i32),
            set(0, 0),
            instruction(BPF_JMP | BPF_EXIT, 0, 0, 0),
        ],
        functions: Vec::new(),
        btf_descriptor: 0,
    };
    TRACEPOINTS.map(|it| trial.load(it).is_ok()) == [true, false]
}

/// The hook's program, which may still be loading. It contains a whole walker, so it takes as long
/// to verify as all the others together. libbpf loads programs one by one, so we load this one
/// ourselves, in parallel.
pub(crate) struct HookProgram(OnceLock<io::Result<OwnedFd>>);

impl HookProgram {
    /// Creates the object's maps, and starts to load the hook, which libbpf then leaves out.
    pub(crate) fn start(open: &mut OpenObject) -> libbpf_rs::Result<Arc<Self>> {
        let relocated = Relocated::take_from(open)?;
        let hook = Arc::new(Self(OnceLock::new()));
        let loading = hook.clone();
        let load = move || drop(loading.0.set(relocated.load(TRACEPOINTS[0])));
        std::thread::Builder::new()
            .name("rw-verifier".into())
            .spawn(load)?;
        Ok(hook)
    }

    /// Waits until it is loaded. The object must not be dropped before that.
    pub(crate) fn wait(&self) -> Result<BorrowedFd<'_>, Error> {
        match self.0.wait() {
            Ok(program) => Ok(program.as_fd()),
            Err(error) => Err(io::Error::new(error.kind(), error.to_string()))
                .during("load the hook at syscall exit"),
        }
    }
}

/// A program, after libbpf has relocated it.
struct Relocated {
    instructions: Vec<libbpf_sys::bpf_insn>,
    functions: Vec<libbpf_sys::bpf_func_info>,
    btf_descriptor: i32,
}

impl Relocated {
    fn take_from(open: &mut OpenObject) -> libbpf_rs::Result<Self> {
        let object = open.as_libbpf_object().as_ptr();
        // SAFETY: the object is open and has this program. Once it is prepared, each pointer leads
        // to as many entries as its count says.
        unsafe {
            let program = libbpf_sys::bpf_object__find_program_by_name(object, PROGRAM.as_ptr());
            libbpf_sys::bpf_program__set_autoload(program, true);
            match libbpf_sys::bpf_object__prepare(object) {
                0 => libbpf_sys::bpf_program__set_autoload(program, false),
                error => return Err(libbpf_rs::Error::from_raw_os_error(-error)),
            };
            let instructions = std::slice::from_raw_parts(
                libbpf_sys::bpf_program__insns(program),
                libbpf_sys::bpf_program__insn_cnt(program) as usize,
            );
            let functions = std::slice::from_raw_parts(
                libbpf_sys::bpf_program__func_info(program),
                libbpf_sys::bpf_program__func_info_cnt(program) as usize,
            );
            Ok(Self {
                instructions: instructions.to_vec(),
                functions: functions.to_vec(),
                btf_descriptor: libbpf_sys::bpf_object__btf_fd(object),
            })
        }
    }

    fn load(&self, tracepoint: u32) -> io::Result<OwnedFd> {
        let mut options = libbpf_sys::bpf_prog_load_opts {
            sz: size_of::<libbpf_sys::bpf_prog_load_opts>() as _,
            expected_attach_type: BPF_TRACE_RAW_TP,
            attach_btf_id: tracepoint,
            prog_flags: BPF_F_SLEEPABLE,
            prog_btf_fd: self.btf_descriptor as u32,
            func_info: self.functions.as_ptr().cast(),
            func_info_cnt: self.functions.len() as u32,
            func_info_rec_size: size_of::<libbpf_sys::bpf_func_info>() as u32,
            ..Default::default()
        };
        // SAFETY: all that the pointers lead to outlives the call, which gives a new descriptor.
        unsafe {
            descriptor(libbpf_sys::bpf_prog_load(
                BPF_PROG_TYPE_TRACING,
                PROGRAM.as_ptr(),
                LICENSE.as_ptr(),
                self.instructions.as_ptr(),
                self.instructions.len() as _,
                &mut options,
            ))
        }
    }
}

/// # Safety
///
/// `result` is a negative error number, or a descriptor that nothing else owns.
unsafe fn descriptor(result: i32) -> io::Result<OwnedFd> {
    match result {
        ..0 => Err(io::Error::from_raw_os_error(-result)),
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { OwnedFd::from_raw_fd(result) }),
    }
}

fn attach(hook: &HookProgram) -> Result<OwnedFd, Error> {
    let (no_name, hook) = (std::ptr::null(), hook.wait()?.as_raw_fd());
    // SAFETY: a program that knows its tracepoint takes no name. The call gives a new descriptor.
    let link = unsafe { descriptor(libbpf_sys::bpf_raw_tracepoint_open(no_name, hook)) };
    link.during("attach to a tracepoint")
}

/// The hook that resumes walks at syscall exit, and the page fault hook that abandons those whose
/// stack may have changed. Both slow every process, so they are attached only on demand.
pub struct SyscallExitHook {
    bpf: Arc<Bpf>,
    /// The two links, and the hook's program. Another set of programs may bring another.
    links: Option<(Option<Link>, OwnedFd, Arc<HookProgram>)>,
    wanted_ns: u64,
}

impl SyscallExitHook {
    /// Attaches nothing yet.
    pub fn new(bpf: Arc<Bpf>) -> Self {
        Self {
            bpf,
            links: None,
            wanted_ns: 0,
        }
    }

    /// Attaches the hooks if BPF has asked for them, and detaches them after two idle seconds.
    pub fn tend(&mut self, now_ns: u64) -> Result<(), Error> {
        let Some(hook) = lock(&self.bpf.syscall_exit_hook).clone() else {
            return Ok(());
        };
        if let Some((_, link, program)) =
            self.links.as_mut().filter(|it| !Arc::ptr_eq(&it.2, &hook))
        {
            (*link, *program) = (attach(&hook)?, hook.clone());
        }
        let attached = state!(self.bpf, exit_hook_attached);
        if state!(self.bpf, exit_hook_wanted).swap(0, SeqCst) != 0 {
            self.wanted_ns = now_ns;
            if self.links.is_none() {
                let guard = SEES_FAULTS.then(|| self.bpf.attach("rw_on_page_fault"));
                self.links = Some((guard.transpose()?, attach(&hook)?, hook));
            }
            attached.store(1, SeqCst);
        } else if now_ns > self.wanted_ns + LINGER_NS {
            // First stop BPF from parking walks. A later call detaches, once none is left parked.
            let was_attached = attached.swap(0, SeqCst) != 0;
            if !was_attached && state!(self.bpf, parked_count).load(SeqCst) == 0 {
                self.links = None;
            }
        }
        Ok(())
    }
}
