//! Confines a shell: Landlock for files and signals, and seccomp for sockets.

use super::workspace::Workspace;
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
    // io_uring can open a socket without the system call.
    let mut refused = vec![(libc::SYS_socket, sockets), (libc::SYS_io_uring_setup, Vec::new())];
    if cfg!(target_arch = "x86_64") {
        const X32: i64 = 0x4000_0000;
        refused.extend(
            [libc::SYS_socket, libc::SYS_io_uring_setup].map(|call| (call | X32, Vec::new())),
        );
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
    has_network: bool,
) -> Result<()> {
    let (mut rules, filter) = (ruleset()?, filter(has_network)?);
    let (read, all) = (
        AccessFs::from_read(LEAST),
        AccessFs::from_all(LEAST) & !(AccessFs::MakeBlock | AccessFs::MakeChar),
    );
    let on_path = std::env::var_os("PATH").unwrap_or_default();
    let programs = std::env::split_paths(&on_path).filter(|folder| folder.is_absolute());
    for path in SYSTEM
        .map(PathBuf::from)
        .into_iter()
        .chain(programs)
        .filter_map(|path| path.canonicalize().ok())
    {
        allow(&mut rules, &path, read, &workspace.hidden)?;
    }
    allow(&mut rules, &workspace.root, read, &workspace.hidden)?;
    allow(&mut rules, &workspace.root, all, &[&workspace.hidden[..], &workspace.fixed].concat())?;
    for path in DEVICES.map(Path::new).into_iter().chain([scratch]) {
        allow(&mut rules, path, all, &[])?;
    }
    let mut rules = Some(rules);
    let enter = move || {
        let restricted = rules.take().is_some_and(|rules| rules.restrict_self().is_ok());
        if restricted && seccompiler::apply_filter(&filter).is_ok() {
            Ok(())
        } else {
            Err(std::io::Error::last_os_error())
        }
    };
    // SAFETY: between fork and exec, `enter` only makes system calls on what was prepared above.
    unsafe { command.pre_exec(enter) };
    Ok(())
}
