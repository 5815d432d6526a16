//! `init` and `completions`.

use crate::support::*;

fn empty() -> Project {
    let project = Project::new("");
    std::fs::remove_dir_all(project.path("workflows")).unwrap();
    project
}

#[test]
fn the_first_workflow_runs_in_an_empty_folder_with_no_model_or_key() {
    let project = empty();
    assert_has(project.run(&["fire", "hello", "x"]).expect(2).stderr, "lattice init");
    assert_has(project.run(&["init"]).expect(0).stderr, "lattice fire hello");
    assert_eq!(
        project.run(&["fire", "hello", "100% a b"]).expect(0).stdout,
        "100% A B (3 words)\n"
    );
}

#[test]
fn one_project_holds_every_template_and_each_points_at_the_schema() {
    let model = Model::new(|_| Reply::text("words"));
    let project = empty().env("OLLAMA_HOST", model.url());
    for template in ["hello", "monitor", "assistant", "review", "team"] {
        let written = project.run(&["--json", "init", template]).expect(0).json();
        let paths = written["written"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
        for path in paths.filter(|path| path.ends_with(".yaml")) {
            let text = project.read(path);
            let line =
                text.lines().next().unwrap().strip_prefix("# yaml-language-server: $schema=");
            assert!(project.path(path).with_file_name(line.unwrap()).is_file(), "{path}");
        }
    }
    assert_has(project.run(&["check"]).expect(0).stdout, "5 workflows, 0 errors, 0 warnings");
    assert_has(project.run(&["test", "--crash"]).expect(0).stdout, "8 passed");
    project.run(&["fire", "monitor", "x", "--input", r#"{"limit": 0}"#]).expect(0);
    assert_has(project.read("alerts.log"), "% full");
    project.run(&["fire", "assistant", "x"]).expect(0);
    project.run(&["fire", "review", "x"]).expect(3);
    assert_eq!(project.fire("team", "compare a with b")["nodes"]["chief"]["route"], "htn");
}

#[test]
fn the_tutorials_workflow_passes_its_test_and_a_crash_names_the_step_that_it_says() {
    let mut blocks = include_str!("../../docs/tutorial.md").split("```yaml\n").skip(1);
    let project = empty();
    project.run(&["init"]).expect(0);
    for path in ["workflows/announce.yaml", "workflows/announce.test.yaml"] {
        project.write(path, blocks.next().unwrap().split_once("```").unwrap().0);
    }
    assert_has(project.run(&["test", "--crash"]).expect(0).stdout, "`send` would need a person");
}

#[test]
fn the_tutorial_can_follow_the_readme() {
    let (readme, tutorial) =
        (include_str!("../../README.md"), include_str!("../../docs/tutorial.md"));
    let part =
        |page: &'static str, from, to| page.split_once(from).unwrap().1.split_once(to).unwrap().0;
    assert_ne!(part(readme, "mkdir ", " "), part(tutorial, "mkdir ", " "));
    let project = empty();
    project.run(&["init"]).expect(0);
    project.run(&["init", "team"]).expect(0);
    project.write("workflows/yell.yaml", part(readme, "<<'END'\n", "END\n"));
    project.write("workflows/announce.yaml", part(tutorial, "```yaml\n", "```"));
    project.run(&["check"]).expect(0);
}

#[test]
fn init_never_overwrites() {
    let project = empty();
    project.run(&["-C", "new/folder", "init"]).expect(0);
    assert_has(project.run(&["-C", "new/folder", "init"]).expect(0).stderr, "already");
    project.write("workflows/team.yaml", "mine");
    project.write("lattice.schema.json", "mine");
    assert_has(project.run(&["init", "team"]).expect(2).stderr, "workflows/team.yaml");
    assert!(!project.path("methods").exists());
    std::os::unix::fs::symlink("elsewhere", project.path("workflows/review.yaml")).unwrap();
    project.run(&["init", "review"]).expect(2);
    assert_has(project.run(&["init"]).expect(0).stderr, "has errors");
    assert_eq!(
        project.read("workflows/team.yaml") + &project.read("lattice.schema.json"),
        "minemine"
    );
}

#[test]
fn bash_completes_commands_and_templates() {
    let project = empty();
    let script = project.run(&["completions", "bash"]).expect(0).stdout;
    let complete = |words: &str, at: usize, current: &str, previous: &str| {
        let line = format!(
            "{script}\nCOMP_WORDS=({words}); COMP_CWORD={at}; _lattice lattice {current} {previous}; echo ${{COMPREPLY[@]}}"
        );
        project.write("try", line);
        std::process::Command::new("bash").arg(project.path("try")).output().unwrap().stdout
    };
    assert_eq!(complete("lattice doc", 1, "doc", "lattice"), b"doctor\n");
    assert_eq!(complete("lattice init mon", 2, "mon", "init"), b"monitor\n");
}
