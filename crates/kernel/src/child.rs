//! Restoring a command's user and its limit on open files, between fork and exec.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Gid, Resource, Rlimit, Uid, setrlimit};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};

/// Whom a command runs as.
#[derive(Clone, Debug)]
pub struct Credentials {
    /// The user.
    pub uid: u32,
    /// The user's primary group.
    pub gid: u32,
    /// All the user's groups.
    pub groups: Vec<u32>,
}

/// Makes the command start with this limit on open files, and as this user.
pub fn prepare_child(command: &mut Command, open_files: Rlimit, user: Option<&Credentials>) {
    let user = user.map(|user| {
        let groups: Vec<_> = user.groups.iter().copied().map(Gid::from_raw).collect();
        (Uid::from_raw(user.uid), Gid::from_raw(user.gid), groups)
    });
    let restore = move || {
        setrlimit(Resource::Nofile, open_files)?;
        if let Some((uid, gid, groups)) = &user {
            set_thread_groups(groups)?;
            set_thread_gid(*gid)?;
            set_thread_uid(*uid)?;
        }
        Ok(())
    };
    // SAFETY: the closure makes bare system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(restore) };
}
