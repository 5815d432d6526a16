//! `lattice graph`.

use crate::support::*;

const WIRED: &str = r#"
workflows: [{id: orders, entry_point: end, reacts_to: ["shop.order.*"]}]
schedules: [{id: nightly, workflow: orders, every: 1d}]
webhooks: [{name: shop, verify: standard, secret: "${SHOP_SECRET}"}]
agents:
  - {id: end, command: cat, emits: [order.booked]}
  - {id: left, depends_on: [end], provider: ollama, model: 'a"<b>\&', approval: true}
  - {id: right, depends_on: [end], command: cat}
  - {id: both, depends_on: [left, right], command: cat}
  - {id: audit, reacts_to: ["order.>"], command: cat}
"#;

#[test]
fn the_text_shows_what_leads_to_what_and_a_target_only_what_it_runs() {
    let project = Project::new(WIRED);
    let expected = r#"nightly  (schedule, every 1day)
└─▶ orders  (workflow)
    └─▶ end  (command)
        ├┄▶ order.booked  (event)
        │   └┄▶ audit  (command)
        ├─▶ left  (a"<b>\&, approval)
        │   └─▶ both  (command)
        └─▶ right  (command)
            └─▶ both  (see above)
shop  (webhook)
└┄▶ shop.order.*  (event)
    └┄▶ orders  (see above)
"#;
    assert_eq!(project.run(&["graph"]).expect(0).stdout, expected);
    assert_eq!(
        project.run(&["graph", "right"]).expect(0).stdout,
        "right  (command)\n└─▶ both  (command)\n"
    );
    assert_has(project.run(&["graph", "ordres"]).expect(2).stderr, "did you mean `orders`?");
    assert!(!project.path(".lattice").exists());
}

#[test]
fn each_format_keeps_odd_names_as_text_for_its_own_parser() {
    let project = Project::new(WIRED);
    for format in ["dot", "svg", "mermaid"] {
        project.write(format, project.run(&["graph", "--format", format]).expect(0).stdout);
    }
    let run = |program: &str, args: &[&str]| {
        let output = std::process::Command::new(program)
            .args(args)
            .current_dir(project.path(""))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    run("dot", &["-Tsvg", "-o", "from-dot", "dot"]);
    let texts =
        "import sys, xml.etree.ElementTree as x; print(*x.parse(sys.argv[1]).getroot().itertext())";
    for file in ["svg", "from-dot"] {
        assert_has(run("python3", &["-c", texts, file]), r#"a"<b>\&, approval"#);
    }
    assert_eq!(project.read("svg").matches(r#"<path class="edge"#).count(), 10);
    assert_has(project.read("mermaid"), r#"n2("left<br>a#34;#60;b#62;#92;#38;, approval")"#);
    assert_has(project.read("mermaid"), "n0 --> n2");
}

#[test]
fn what_compiles_is_drawn_beside_the_errors_and_a_ring_of_events_ends() {
    let project =
        Project::new("agents: [{id: ping, command: cat, reacts_to: [ball], emits: [ball]}]");
    project.write("workflows/broken.yaml", "agents: [{id: typo, comand: cat}]");
    let drawn = project.run(&["graph"]).expect(2);
    assert_eq!(drawn.stdout, "ping  (command)\n└┄▶ ball  (event)\n    └┄▶ ping  (see above)\n");
    assert_has(drawn.stderr, "comand");
}
