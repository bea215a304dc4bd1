//! Tables on disk.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rootward_elf::{ElfFile, Identity};
use rootward_unwind::{Cfi, TableCache};

use crate::{LIBC, open};

/// Gets a table through a cache in `directory`, and checks it.
fn fetch(directory: &Path, file: &ElfFile) {
    let cache = TableCache::new(Some(directory.into()));
    assert_eq!(
        cache.table(file, &Identity::Gnu(vec![1])),
        Cfi::read(file).table()
    );
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

#[test]
fn a_sound_entry_is_used_and_a_damaged_one_rebuilt() {
    let (home, libc) = (tempfile::tempdir().unwrap(), open(LIBC));
    let directory = home.path().join("made/here");
    fetch(&directory, &libc);
    let [entry] = &entries(&directory)[..] else {
        panic!("not one entry")
    };
    let (sound, inode) = (fs::read(entry).unwrap(), entry.metadata().unwrap().ino());
    fetch(&directory, &libc);
    assert_eq!(entry.metadata().unwrap().ino(), inode);

    let mut flipped = sound.clone();
    flipped[sound.len() / 2] ^= 1;
    // A checksum that fits does not excuse an index that points outside the table.
    let mut forged = sound[..sound.len() - 4].to_vec();
    forged[16..20].fill(0xff);
    let checksum =
        crc32fast::hash(&[entry.file_name().unwrap().as_encoded_bytes(), &forged].concat());
    forged.extend(checksum.to_ne_bytes());
    for damaged in [&flipped[..], &forged, &sound[..1001], &[]] {
        fs::write(entry, damaged).unwrap();
        fetch(&directory, &libc);
        assert!(fs::read(entry).unwrap() == sound);
    }
}

#[test]
fn files_that_claim_one_identity_are_kept_apart() {
    let directory = tempfile::tempdir().unwrap();
    let mut bytes = fs::read(LIBC).unwrap();
    bytes[open(LIBC).section(".eh_frame").unwrap().offset.0 as usize + 19] += 8;
    fetch(directory.path(), &ElfFile::parse(bytes).unwrap());
    fetch(directory.path(), &open(LIBC));
    assert_eq!(entries(directory.path()).len(), 2);
}

#[test]
fn a_directory_that_others_could_change_is_not_used() {
    let (home, libc) = (tempfile::tempdir().unwrap(), open(LIBC));
    let [shared, private, link] = ["shared", "private", "link"].map(|name| home.path().join(name));
    fs::create_dir(&shared).unwrap();
    fs::set_permissions(&shared, Permissions::from_mode(0o777)).unwrap();
    fs::create_dir(&private).unwrap();
    symlink(&private, &link).unwrap();
    for directory in [
        &shared,
        &shared.join("below"),
        &link,
        &link.join("below"),
        Path::new(LIBC),
    ] {
        fetch(directory, &libc);
    }
    assert!(entries(&shared).is_empty() && entries(&private).is_empty());
}

#[test]
fn an_entry_that_is_a_link_is_replaced_and_not_followed() {
    let (home, libc) = (tempfile::tempdir().unwrap(), open(LIBC));
    let (directory, outside) = (home.path().join("cache"), home.path().join("outside"));
    fetch(&directory, &libc);
    let entry = entries(&directory).remove(0);
    fs::write(&outside, "kept").unwrap();
    fs::remove_file(&entry).unwrap();
    symlink(&outside, &entry).unwrap();
    fetch(&directory, &libc);
    assert!(!entry.is_symlink());
    assert_eq!(fs::read_to_string(outside).unwrap(), "kept");
}

#[test]
fn the_oldest_entries_go_when_the_cache_is_full() {
    let directory = tempfile::tempdir().unwrap();
    let paths =
        ["other-file", "oldest.table", "older.table"].map(|name| directory.path().join(name));
    for (age, path) in (0..).zip(&paths) {
        let file = File::create(path).unwrap();
        file.set_len(200 << 20).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(age))
            .unwrap();
    }
    fetch(directory.path(), &open(LIBC));
    assert_eq!(paths.map(|path| path.exists()), [true, false, true]);
}
