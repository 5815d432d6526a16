//! Confines a shell: Landlock for files and signals, and seccomp for sockets.

use super::Site;
use super::workspace::{Workspace, real};
use anyhow::Result;
use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope,
};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// Linux 6.2. Before it, Landlock cannot stop a file from being truncated.
const LEAST: ABI = ABI::V3;
/// What programs need in order to run.
const SYSTEM: [&str; 12] = [
    "/bin",
    "/sbin",
    "/usr",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/nix/store",
    "/proc",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
    "/run/systemd/resolve",
];
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// A folder on the PATH, with what its programs load. All of its parent would be too much: that may
/// be a home folder, or hold credentials as `~/.cargo` does.
fn installation(folder: PathBuf) -> Vec<PathBuf> {
    let beside: &[&str] = match folder.file_name().and_then(|name| name.to_str()) {
        Some("bin") => &["lib", "lib64", "libexec", "include", "pyvenv.cfg"],
        // Version managers, such as pyenv and rbenv.
        Some("shims") => {
            &["bin", "libexec", "plugins", "version", "versions", "pyenv.d", "rbenv.d"]
        }
        _ => &[],
    };
    beside.iter().map(|name| folder.with_file_name(name)).chain([folder.clone()]).collect()
}

/// Keeps only root's rights over files, which Landlock bounds. With the others, root reads any
/// process's environment in /proc in spite of Landlock. `no_new_privs` keeps `exec` from restoring them.
fn drop_capabilities() -> bool {
    const VERSION_3: u32 = 0x2008_0522;
    const CHOWN_DAC_OVERRIDE_FOWNER: u32 = 0b1011;
    // The version and the process; then effective, permitted and inheritable, low words first.
    let (mut header, mut sets) = ([VERSION_3, 0], [[0u32; 3]; 2]);
    // SAFETY: both arrays have the layout that this version of the two calls reads and writes.
    unsafe {
        libc::syscall(libc::SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr()) == 0 && {
            let kept = [sets[0].map(|set| set & CHOWN_DAC_OVERRIDE_FOWNER), [0; 3]];
            libc::syscall(libc::SYS_capset, header.as_mut_ptr(), kept.as_ptr()) == 0
        }
    }
}

fn ruleset() -> Result<RulesetCreated> {
    let required = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(LEAST))?;
    Ok(required.set_compatibility(CompatLevel::BestEffort).scope(Scope::Signal)?.create()?)
}

pub fn is_available() -> bool {
    static AVAILABLE: LazyLock<bool> = LazyLock::new(|| ruleset().is_ok() && filter(false).is_ok());
    *AVAILABLE
}

/// Landlock can only allow. So where `path` holds something that is `excepted`, its other entries
/// are allowed one by one, and it can itself only be listed.
fn allow(
    rules: &mut RulesetCreated,
    path: &Path,
    access: BitFlags<AccessFs>,
    excepted: &[PathBuf],
) -> Result<()> {
    let (Ok(handle), false) =
        (PathFd::new(path), excepted.iter().any(|exception| path.starts_with(exception)))
    else {
        return Ok(());
    };
    if !excepted.iter().any(|exception| exception.starts_with(path)) {
        let access = if path.is_dir() { access } else { access & AccessFs::from_file(LEAST) };
        rules.add_rule(PathBeneath::new(handle, access))?;
        return Ok(());
    }
    rules.add_rule(PathBeneath::new(handle, AccessFs::ReadDir))?;
    for entry in
        path.read_dir().into_iter().flatten().flatten().filter(|entry| !entry.path().is_symlink())
    {
        allow(rules, &entry.path(), access, excepted)?;
    }
    Ok(())
}

/// Unix sockets are always refused: Lattice's own is one, and takes no token.
fn filter(has_network: bool) -> Result<BpfProgram> {
    let is_unix =
        SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, libc::AF_UNIX as u64)?;
    let sockets = if has_network { vec![SeccompRule::new(vec![is_unix])?] } else { Vec::new() };
    // One of a pair of datagram sockets can send to any other. The mask takes in `SOCK_RAW`, their alias.
    let (kind, datagram) = (SeccompCmpOp::MaskedEq(0b1110), libc::SOCK_DGRAM as u64);
    let is_datagram = SeccompCondition::new(1, SeccompCmpArgLen::Dword, kind, datagram)?;
    let mut refused = vec![
        (libc::SYS_socket, sockets),
        (libc::SYS_socketpair, vec![SeccompRule::new(vec![is_datagram])?]),
        // io_uring can open a socket without the system call.
        (libc::SYS_io_uring_setup, Vec::new()),
    ];
    if cfg!(target_arch = "x86_64") {
        const X32: i64 = 0x4000_0000;
        refused.extend(refused.clone().into_iter().map(|(call, rules)| (call | X32, rules)));
    }
    let (otherwise, refusal) = (SeccompAction::Allow, SeccompAction::Errno(libc::EACCES as u32));
    Ok(SeccompFilter::new(
        refused.into_iter().collect(),
        otherwise,
        refusal,
        std::env::consts::ARCH.try_into()?,
    )?
    .try_into()?)
}

pub(super) fn confine(
    command: &mut tokio::process::Command,
    workspace: &Workspace,
    scratch: &Path,
    site: &Site,
) -> Result<()> {
    let (mut rules, filter) = (ruleset()?, filter(site.egress().is_open())?);
    let (read, all) = (
        AccessFs::from_read(LEAST),
        AccessFs::from_all(LEAST) & !(AccessFs::MakeBlock | AccessFs::MakeChar),
    );
    let on_path = std::env::var_os("PATH").unwrap_or_default();
    let programs = std::env::split_paths(&on_path).filter(|folder| folder.is_absolute());
    // A project under /usr or /etc is not part of the system, though a PATH may lead into it.
    let project = real(site.project);
    let private = [&workspace.hidden[..], std::slice::from_ref(&project)].concat();
    for path in SYSTEM.map(PathBuf::from).into_iter().chain(programs.flat_map(installation)) {
        let path = real(&path);
        let excepted = if path.starts_with(&project) { &workspace.hidden } else { &private };
        allow(&mut rules, &path, read, excepted)?;
    }
    allow(&mut rules, &workspace.root, read, &workspace.hidden)?;
    allow(&mut rules, &workspace.root, all, &[&workspace.hidden[..], &workspace.fixed].concat())?;
    for path in DEVICES.map(Path::new).into_iter().chain([scratch]) {
        allow(&mut rules, path, all, &[])?;
    }
    let mut rules = Some(rules);
    let enter = move || {
        let restricted = rules.take().is_some_and(|rules| rules.restrict_self().is_ok());
        if restricted && drop_capabilities() && seccompiler::apply_filter(&filter).is_ok() {
            Ok(())
        } else {
            Err(std::io::Error::last_os_error())
        }
    };
    // SAFETY: between fork and exec, `enter` only makes system calls on what was prepared above.
    unsafe { command.pre_exec(enter) };
    Ok(())
}
