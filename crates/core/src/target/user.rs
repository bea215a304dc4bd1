//! The user on whose behalf root records.

use std::ffi::{CString, OsStr};
use std::path::PathBuf;
use std::process::Command;

use nix::unistd::{self, Gid, Uid};
use rootward_kernel::{Credentials, prepare_child};
use rustix::process::{Resource, getrlimit};

/// The user on whose behalf root records.
#[derive(Clone, Debug)]
pub struct User {
    pub(crate) credentials: Credentials,
    name_and_home: Option<(String, PathBuf)>,
}

impl User {
    /// The user with these IDs, and the groups and home that the system gives that user.
    pub fn new(uid: u32, gid: u32) -> Self {
        let account = unistd::User::from_uid(Uid::from_raw(uid)).ok().flatten();
        let name = account
            .as_ref()
            .and_then(|a| CString::new(a.name.as_str()).ok());
        let groups = name.and_then(|name| unistd::getgrouplist(&name, Gid::from_raw(gid)).ok());
        let groups = groups.into_iter().flatten().map(Gid::as_raw).collect();
        Self {
            credentials: Credentials { uid, gid, groups },
            name_and_home: account.map(|account| (account.name, account.dir)),
        }
    }

    /// The user who made this process root through `sudo`, if one did.
    pub fn behind_sudo() -> Option<Self> {
        let id = |variable| {
            std::env::var(variable)
                .ok()?
                .parse()
                .ok()
                .filter(|&id| id != u32::MAX)
        };
        let (uid, gid) = (id("SUDO_UID")?, id("SUDO_GID")?);
        (uid != 0 && rustix::process::geteuid().is_root()).then(|| Self::new(uid, gid))
    }

    /// The user's ID.
    pub fn uid(&self) -> u32 {
        self.credentials.uid
    }

    /// The ID of the user's first group.
    pub fn gid(&self) -> u32 {
        self.credentials.gid
    }

    /// The IDs of all the user's groups.
    #[doc(hidden)]
    pub fn groups(&self) -> &[u32] {
        &self.credentials.groups
    }

    /// A command that runs `program` as this user, with the user's `USER`, `LOGNAME` and `HOME`.
    #[doc(hidden)]
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        prepare_child(
            &mut command,
            getrlimit(Resource::Nofile),
            Some(&self.credentials),
        );
        self.set_environment(&mut command);
        command
    }

    /// Sets `USER`, `LOGNAME` and `HOME`, which `sudo` has changed to root's.
    pub(crate) fn set_environment(&self, command: &mut Command) {
        if let Some((name, home)) = &self.name_and_home {
            command
                .env("USER", name)
                .env("LOGNAME", name)
                .env("HOME", home);
        }
    }
}
