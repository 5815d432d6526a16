//! `lattice test`.

use super::client::{Client, url};
use super::folder::Folder;
use super::{Exit, note, print, render};
use crate::config::{Diagnostic, Given, Id, Lattice, Loader, Policy, Secrets, Test, load_tests};
use crate::failure::{Code, Failure};
use crate::run::{Report, Request, try_out};
use crate::text::{listing, printable};
use anyhow::{Result, bail};
use serde_json::{Value, json};
use std::sync::Arc;

/// The project, compiled with no need of its credentials.
struct Bench<'a> {
    folder: &'a Folder,
    lattice: Lattice,
    secrets: Arc<Secrets>,
    policy: Arc<Policy>,
}

impl Bench<'_> {
    fn new(folder: &Folder) -> Result<Bench<'_>> {
        folder.expect_workflows()?;
        let secrets = Arc::new(Secrets::unneeded());
        let lattice =
            Loader::new(&folder.project, secrets.clone(), None).load().unwrap_or_default();
        lattice.refusal().map_or(Ok(()), Err)?;
        // A test has the same result on every machine.
        let policy = Arc::new(Policy { can_confine: true, ..lattice.policy.clone() });
        Ok(Bench { folder, lattice, secrets, policy })
    }

    /// What is wrong with `test`, in the light of the project.
    fn check(&self, test: &Test) -> Vec<Diagnostic> {
        let (Lattice { workflows, agents, policy, .. }, at) = (&self.lattice, test.place.at());
        let mut errors = Vec::new();
        if !workflows.contains_key(&*test.fire) && !agents.contains_key(&*test.fire) {
            let targets = workflows.keys().chain(agents.keys()).map(|id| &**id);
            errors.push(at.key("fire").location().unknown("target", &test.fire, targets));
        }
        let hooks = || policy.hooks.iter().map(|hook| &*hook.id);
        for name in test.hooks.keys().filter(|name| hooks().all(|id| id != *name)) {
            errors.push(at.key("hooks").key(name).location().unknown("hook", name, hooks()));
        }
        if Request::goal_from(test.goal.clone(), &test.input).is_none() {
            errors.push(at.error("this test has no goal").help("add `goal:` or `input:`"));
        }
        errors
    }

    fn run(&self, test: &Test, crash: bool) -> Report {
        let defined = self.lattice.define(&test.fire, false, &self.folder.project, &self.secrets);
        let admitted = defined.and_then(|definition| {
            definition.workflow.check_input(&test.input).map(|()| Arc::new(definition))
        });
        let refused = |failure: Failure| {
            let error = test.place.at().key("fire").error("the fire is refused");
            Report { failures: vec![error.detail(failure.to_string())], ..Report::default() }
        };
        admitted.map_or_else(refused, |definition| {
            let request = Request {
                target: Id::known(&test.fire),
                goal: Request::goal_from(test.goal.clone(), &test.input).unwrap_or_default().into(),
                input: test.input.clone(),
                mode: test.mode,
                ..Request::default()
            };
            try_out(test, request, definition, &self.policy, crash)
        })
    }
}

fn file_of(test: &Test) -> String {
    test.place.at().location().file
}

fn describe(test: &Test, report: &Report) -> String {
    let verdict = if report.failures.is_empty() { "ok" } else { "FAILED" };
    let mut text = format!("{verdict:<7}{}: {}", file_of(test), test.name);
    text.extend((report.crashes > 0).then(|| format!(" (cut off in {} places)", report.crashes)));
    for question in &report.questions {
        let (step, message) = (&question.step, &question.message);
        text += &format!("\n       `{step}` would need a person after a crash: {message}");
    }
    text.extend(report.failures.iter().map(|failure| format!("\n\n{failure}")));
    text.extend((!report.failures.is_empty()).then_some("\n\n"));
    printable(&text)
}

/// `filters` are parts of a test's name or of its file's path.
pub fn run(folder: &Folder, filters: &[String], crash: bool, json: bool) -> Result<Exit> {
    let bench = Bench::new(folder)?;
    let (mut tests, mut errors) = load_tests(&folder.project);
    errors.extend(tests.iter().flat_map(|test| bench.check(test)));
    crate::config::refusal("the tests have", errors).map_or(Ok(()), Err)?;
    if tests.is_empty() {
        bail!(Code::NotFound.because(
            "there are no tests in workflows/; write NAME.test.yaml there, or make one from a run with `lattice test --record RUN`"
        ));
    }
    let is_named = |test: &Test| {
        filters.iter().any(|part| test.name.contains(part) || file_of(test).contains(part))
    };
    tests.retain(|test| filters.is_empty() || is_named(test));
    if tests.is_empty() {
        bail!(Code::NotFound.because(format!("no test's name or path holds {}", listing(filters))));
    }
    let (mut failed, mut results) = (0, Vec::new());
    for test in &tests {
        let report = bench.run(test, crash);
        failed += usize::from(!report.failures.is_empty());
        if json {
            let Report { failures, crashes, questions } = &report;
            results.push(
                json!({"file": file_of(test), "name": test.name, "passed": failures.is_empty(),
                "failures": failures, "crashes": crashes, "questions": questions}),
            );
        } else {
            print(&describe(test, &report));
        }
    }
    let passed = tests.len() - failed;
    print(&if json {
        json!({"passed": passed, "failed": failed, "tests": results}).to_string()
    } else {
        format!("{}: {passed} passed, {failed} failed", render::counted(tests.len() as u64, "test"))
    });
    Ok(if failed == 0 { Exit::Done } else { Exit::Failed })
}

/// Prints a test of `run`, and says if it would not pass as it stands.
pub async fn record(client: &mut Client, run: &str, json: bool) -> Result<Exit> {
    let file: Value = client.get(url(&["v1", "runs", run, "test"])).await?;
    let text = if json { file.to_string() } else { serde_saphyr::to_string(&file)? };
    print(&text);
    let (tests, mut faults) = Given { path: "the recorded test".into(), text }.tests();
    match Bench::new(client.folder()) {
        Ok(bench) => faults.extend(tests.iter().flat_map(|test| bench.run(test, false).failures)),
        Err(error) => note(&format!("warning: the test could not be tried here: {error}")),
    }
    if !faults.is_empty() {
        note("warning: on today's files this test does not pass as it stands");
        faults.iter().for_each(|fault| note(&format!("\n{fault}")));
    }
    Ok(Exit::Done)
}
