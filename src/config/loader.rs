//! Decides which version of each file is live. A broken file never takes anything down.

use super::diagnostic::{Diagnostic, Location, Source};
use super::file::{self, Compiled, Content};
use super::lattice::Lattice;
use super::link::{Fault, Item, Section, link, unheard_events};
use super::scan::Scan;
use super::secrets::Secrets;
use super::sections::Provider;
use super::values::Id;
use crate::digest::Digest;
use crate::text;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// An editor may empty a file, or move it away, while it saves. So long must that last to count.
const SAVE_GRACE: Duration = Duration::from_millis(600);
const RETRY: Duration = Duration::from_millis(25);

/// The last good version of each file.
#[derive(Default, Serialize, Deserialize)]
pub struct Fallback(BTreeMap<String, Version>);

#[derive(Clone, Serialize, Deserialize)]
struct Version {
    digest: Digest,
    content: Content,
}

impl Version {
    fn new(content: Content) -> Version {
        Version { digest: Digest::of([text::json(&content)]), content }
    }
}

pub struct Loader {
    project: PathBuf,
    secrets: Arc<Secrets>,
    /// Only a daemon has one: any other command reports the errors.
    fallback: Option<Fallback>,
    scan: Scan,
    /// The files that had something in them at the last load.
    filled: HashSet<PathBuf>,
}

struct File {
    source: Arc<Source>,
    compiled: Compiled,
}

impl Loader {
    pub fn new(project: &Path, secrets: Arc<Secrets>, fallback: Option<Fallback>) -> Loader {
        Loader {
            project: project.to_owned(),
            secrets,
            fallback,
            scan: Scan::default(),
            filled: HashSet::new(),
        }
    }

    pub fn fallback(&self) -> Option<&Fallback> {
        self.fallback.as_ref()
    }

    pub fn scan(&self) -> &Scan {
        &self.scan
    }

    /// The lattice, unless the files read as they did last time. Blocks while a save is under way.
    pub fn load(&mut self) -> Option<Lattice> {
        let (began, mut missing_since) = (Instant::now(), HashMap::new());
        loop {
            let mut scan = Scan::new(&self.project);
            let files = read_files(&mut scan, &self.secrets);
            let filled = scan.filled_files();
            missing_since.retain(|path: &PathBuf, _| !filled.contains(path));
            for path in self.filled.difference(&filled) {
                missing_since.entry(path.clone()).or_insert_with(Instant::now);
            }
            let saving = missing_since.values().any(|since| since.elapsed() < SAVE_GRACE);
            // A change in mid-scan, such as a swapped link, would mix two versions.
            if (saving || !scan.is_current()) && began.elapsed() < 5 * SAVE_GRACE {
                std::thread::sleep(RETRY);
                continue;
            }
            let changed = self.scan.touched.is_empty() || self.scan.digest != scan.digest;
            self.scan = scan;
            self.filled = filled;
            return changed.then(|| assemble(&files, self.fallback.as_mut(), &self.secrets));
        }
    }
}

fn read_files(scan: &mut Scan, secrets: &Secrets) -> Vec<File> {
    let mut files = Vec::new();
    for path in scan.yaml_files(Path::new("workflows")) {
        let (source, unreadable) = scan.read(&path);
        let compiled = match unreadable {
            None => file::compile(&source, scan, secrets),
            Some(error) => Compiled { errors: vec![error], ..Compiled::default() },
        };
        files.push(File { source, compiled });
    }
    let named: HashSet<_> = files.iter().flat_map(|file| file.compiled.named.clone()).collect();
    // A file that does not parse names nothing, but its methods are still not config.
    let broken = files.iter().filter(|file| !file.compiled.errors.is_empty());
    let broken: Vec<_> = broken.map(|file| file.source.clone()).collect();
    files.retain(|File { source, .. }| {
        let is_named = !named.is_empty()
            && scan.real(Path::new(&source.name)).is_some_and(|path| named.contains(&path));
        let name = source.name.rsplit('/').next().unwrap_or_default();
        let seems_named = source.text.lines().any(|line| line.starts_with("methods:"))
            && broken.iter().any(|other| other.name != source.name && other.text.contains(name));
        !is_named && !seems_named
    });
    files
}

fn mentions(text: &str, word: &str) -> bool {
    text.split(|c: char| !c.is_alphanumeric() && !matches!(c, '-' | '_')).any(|found| found == word)
}

fn assemble(files: &[File], fallback: Option<&mut Fallback>, secrets: &Secrets) -> Lattice {
    let contents: Vec<_> = files.iter().map(|file| &file.compiled.content).collect();
    let (mut lattice, faults) = link(&contents, &HashSet::new());
    let mut errors = Vec::new();
    for File { compiled, .. } in files {
        errors.extend(
            compiled.errors.iter().chain(compiled.methods_errors.values().flatten()).cloned(),
        );
    }
    // What a file failed to declare is not reported again where it is used.
    let unread: Vec<_> = files
        .iter()
        .filter(|file| !file.compiled.errors.is_empty() && file.compiled.content.agents.is_empty())
        .collect();
    let follows = |fault: &Fault| {
        fault.missing.as_ref().is_some_and(|(_, id)| {
            unread.iter().any(|file| {
                !std::ptr::eq(*file, &files[fault.files[0]]) && mentions(&file.source.text, id)
            })
        })
    };
    errors.extend(faults.iter().filter(|fault| !follows(fault)).map(|fault| fault.error.clone()));
    // Commands inherit the usual variables, whether or not an agent uses their provider.
    for (name, setting) in lattice.providers.values().flat_map(|provider| provider.settings()) {
        let _ = secrets.reveal(name, setting);
    }
    let mut warnings = warnings(&contents, &lattice, secrets);
    lattice.held_by = policy_file(files.iter().filter(|file| !file.compiled.errors.is_empty()));
    if let Some(fallback) = fallback {
        let chosen = choose(files, fallback, secrets);
        lattice = link_what_holds(files, &chosen);
        for (File { source, compiled }, version) in files.iter().zip(&chosen) {
            let is_held_back = compiled.methods_errors.is_empty()
                && errors.iter().all(|error| error.at.file != source.name)
                && version.as_ref().is_none_or(|live| {
                    live.digest != Version::new(compiled.content.clone()).digest
                });
            if is_held_back {
                let warning = Location::whole_file(&source.name)
                    .error("this version is not live, since it does not fit the other files");
                warnings.push(warning.help("fix their errors, and it applies").into_warning());
            }
        }
        let versions = files
            .iter()
            .zip(chosen)
            .filter_map(|(file, version)| Some((file.source.name.clone(), version?)));
        *fallback = Fallback(versions.collect());
    }
    errors.sort();
    errors.dedup();
    let sources = files.iter().flat_map(|file| file.compiled.named.clone()).collect();
    Lattice { errors, warnings, sources, ..lattice }
}

/// Each file as it is now, unless that is broken or breaks another: then its last good version.
fn choose(files: &[File], fallback: &Fallback, secrets: &Secrets) -> Vec<Option<Version>> {
    let last_good: Vec<_> = files.iter().map(|file| fallback.0.get(&file.source.name)).collect();
    let mut chosen: Vec<_> = files
        .iter()
        .zip(&last_good)
        .map(|(file, good)| sound_version(file, *good).or(good.cloned()))
        .collect();
    let nothing = Content::default();
    loop {
        let contents: Vec<_> = chosen
            .iter()
            .map(|version| version.as_ref().map_or(&nothing, |version| &version.content))
            .collect();
        let is_new = |&at: &usize| {
            chosen[at]
                .as_ref()
                .is_some_and(|now| last_good[at].is_none_or(|good| good.digest != now.digest))
        };
        let culprit = |fault: &Fault| {
            let Some(missing) = &fault.missing else {
                return fault.files.iter().copied().find(is_new);
            };
            // A file that needs a broken one is not broken itself.
            let awaited = (0..files.len())
                .any(|at| chosen[at].is_none() && mentions(&files[at].source.text, &missing.1));
            let dropped_it =
                |at: &usize| last_good[*at].is_some_and(|good| good.content.declares(missing));
            (0..files.len())
                .filter(dropped_it)
                .chain(fault.files.iter().copied().filter(|_| !awaited))
                .find(is_new)
        };
        let culprits: HashSet<_> =
            link(&contents, &HashSet::new()).1.iter().filter_map(culprit).collect();
        if culprits.is_empty() {
            break;
        }
        culprits.into_iter().for_each(|at| chosen[at] = last_good[at].cloned());
    }
    for (file, version) in files.iter().zip(&chosen) {
        for (name, setting, _) in version.iter().flat_map(|version| version.content.settings()) {
            secrets.recover(name, setting, &file.source.text);
        }
    }
    chosen
}

/// The file as it is now, with the last good version of any methods that are broken.
fn sound_version(file: &File, last_good: Option<&Version>) -> Option<Version> {
    let mut content =
        Some(&file.compiled).filter(|compiled| compiled.errors.is_empty())?.content.clone();
    for name in file.compiled.methods_errors.keys() {
        content.methods.insert(name.clone(), last_good?.content.methods.get(name)?.clone());
    }
    Some(Version::new(content))
}

/// Leaves out whatever needs something that is not there.
fn link_what_holds(files: &[File], chosen: &[Option<Version>]) -> Lattice {
    let contents: Vec<_> = chosen.iter().flatten().map(|version| &version.content).collect();
    let absent =
        || files.iter().zip(chosen).filter(|(_, version)| version.is_none()).map(|(file, _)| file);
    // If a file that is left out moves a built-in provider, prompts must not go to the usual address.
    let moved = |name: &Id| {
        let item = (Section::Provider, name.clone());
        absent().any(|file| file.compiled.content.declares(&item))
            && !contents.iter().any(|content| content.declares(&item))
    };
    let mut left_out: HashSet<Item> = Provider::BUILT_IN
        .map(Id::known)
        .into_iter()
        .filter(moved)
        .map(|name| (Section::Provider, name))
        .collect();
    let held_by = policy_file(absent());
    loop {
        let (lattice, faults) = link(&contents, &left_out);
        let before = left_out.len();
        // A hook stays whatever it names, since leaving it out would let calls through.
        let mut lost: Vec<_> = faults
            .into_iter()
            .filter_map(|fault| fault.item)
            .filter(|(section, _)| *section != Section::Hook)
            .collect();
        // All that is downstream goes at once, or a long chain would be linked again for each node.
        while let Some(item) = lost.pop() {
            let dependents = lattice.dependents.get(&item.1).filter(|_| item.0 == Section::Agent);
            if left_out.insert(item) {
                lost.extend(
                    dependents.into_iter().flatten().map(|id| (Section::Agent, id.clone())),
                );
            }
        }
        if left_out.len() == before {
            return Lattice { held_by, ..lattice };
        }
    }
}

/// The name of the first of `files` that may hold a policy.
fn policy_file<'a>(mut files: impl Iterator<Item = &'a File>) -> Option<String> {
    let may_hold =
        |file: &&File| ["hooks", "egress"].iter().any(|word| mentions(&file.source.text, word));
    files.find(may_hold).map(|file| file.source.name.clone())
}

fn warnings(contents: &[&Content], lattice: &Lattice, secrets: &Secrets) -> Vec<Diagnostic> {
    let mut settings: Vec<_> = contents.iter().flat_map(|content| content.settings()).collect();
    let mut warnings: Vec<_> =
        contents.iter().flat_map(|content| content.warnings.clone()).collect();
    let mut providers_seen: HashSet<_> =
        contents.iter().flat_map(|content| &content.providers).map(|(name, _)| name).collect();
    for agent in lattice.agents.values() {
        let at = agent.place.at();
        let built_in = agent
            .providers()
            .filter(|name| providers_seen.insert(name))
            .filter_map(|name| lattice.providers.get(name));
        settings.extend(
            built_in
                .flat_map(|provider| provider.settings())
                .map(|(name, setting)| (name, setting, at.key("provider"))),
        );
        let knobs = agent.sampling.as_ref().map(|sampling| sampling.knobs()).unwrap_or_default();
        for (name, _) in agent.models() {
            let lacks = lattice
                .providers
                .get(name)
                .map_or(&[][..], |provider| provider.lacks(name, secrets));
            for knob in lacks.iter().filter(|knob| knobs.contains_key(**knob)) {
                let warning = at.key("sampling").key(knob).error(format!(
                    "`{name}` cannot honour `sampling.{knob}`, so each call to it fails"
                ));
                warnings.push(warning.help("remove it"));
            }
        }
        if lattice.web_search.is_none() && agent.holds("web_search") {
            let warning = at
                .key("tools")
                .item("web_search")
                .error("`web_search` is not configured, so each call to it returns an error");
            warnings
                .push(warning.help(
                    "add a section such as `web_search: {provider: searxng, base_url: URL}`",
                ));
        }
    }
    for (_, setting, at) in settings {
        for name in secrets.unseal(setting).iter().flat_map(|typed| typed.unset_variables()) {
            let warning = at.error(format!("the variable {name} is not set"));
            warnings.push(warning.help("a fire that needs it is refused until it is set"));
        }
    }
    warnings.extend(unheard_events(lattice));
    warnings.sort();
    warnings.dedup();
    warnings.into_iter().map(Diagnostic::into_warning).collect()
}

/// The definition of `target` in a project of the given files, and the project's policy.
#[cfg(test)]
pub fn compile_for_test(
    files: &[(&str, &str)],
    target: &str,
) -> (Arc<super::Definition>, Arc<super::Policy>) {
    let project = tempfile::tempdir().unwrap();
    std::fs::create_dir(project.path().join("workflows")).unwrap();
    for (name, text) in files {
        std::fs::write(project.path().join(name), text).unwrap();
    }
    let secrets = Arc::new(Secrets::default());
    let lattice = Loader::new(project.path(), secrets.clone(), None).load().unwrap();
    assert_eq!(lattice.refusal().map(|failure| failure.message), None);
    (
        Arc::new(lattice.define(target, false, project.path(), &secrets).unwrap()),
        Arc::new(lattice.policy),
    )
}
