//! The dashboard, in Chromium, and `lattice open`.

use crate::support::browser::{Browser, END, ENTER, RIGHT};
use crate::support::*;
use reqwest::Method;
use serde_json::json;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

const MARKUP: &str = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>";
const ECHO: &str = "agents: [{id: echo, command: cat}, {id: bad, command: 'false', retries: 0}]";

fn signed_in(project: &Project) -> Browser {
    let browser = Browser::start();
    browser.visit(project.run(&["open"]).expect(0).stdout.trim());
    browser.see(".health", "Live");
    browser
}

fn go(browser: &Browser, daemon: &Daemon, place: &str) {
    browser.visit(&format!("http://{}/#/{place}", daemon.address));
}

#[test]
fn a_run_is_fired_watched_approved_and_read_from_the_page_and_markup_stays_text() {
    let gate = Gate::default();
    let held = gate.clone();
    let model = Model::new(move |_| {
        held.wait();
        Reply::text(MARKUP)
    });
    let project = Project::with_model(
        &model,
        "workflows: [{id: story, entry_point: draft}]
agents:
  - {id: draft, provider: mock, model: m, system_prompt: Be brief.}
  - {id: publish, depends_on: [draft], command: cat, approval: true}",
    );
    let daemon = project.serve(&[]);
    let browser = signed_in(&project);
    browser.see(".card.idle", "draft");

    browser.click(".top button", "Fire");
    browser.type_in("dialog textarea", &format!("Write {MARKUP}"));
    browser.click("dialog .primary", "Fire");
    browser.see(".run .card.running", "draft");
    browser.see(".run .card.pending", "publish");
    browser.click("nav a", "Lattice");
    browser.see(".targets", "story");
    browser.see(".card.running", "draft");
    browser.click(".recent", MARKUP);
    browser.see(".run .row.running", "draft");
    gate.open();
    browser.see(".run .card.completed", "draft");
    browser.see(".run .card.waiting", "publish");

    browser.see("nav .count.waiting", "1");
    browser.click("nav a", "Inbox");
    browser.see(".inbox .decision", MARKUP);
    browser.click(".inbox .decision button", "Approve");
    browser.see(".blank", "Nothing waits for you");

    browser.click("nav a", "Runs");
    browser.see("tr .badge", "completed");
    browser.click("tr a", "story");
    browser.see(".run .title .badge", "completed");
    browser.see(".run .card.completed", "publish");
    assert_eq!(browser.evaluate("document.querySelector('.panel pre').textContent"), MARKUP);
    assert_eq!(daemon.runs()[0]["output"], MARKUP);
    browser.see(".row .span-person", "");
    browser.click(".card", "draft");
    browser.see(".panel .fields", "Be brief.");
    browser.see(".panel .calls", "10 in, 5 out");

    assert_eq!(browser.evaluate("window.ran ?? null"), json!(null));
    assert_eq!(browser.count("main script, main img"), 0);
    let address = format!("http://{}/", daemon.address);
    let step = format!("{address}#/runs/{}?step=0", id_of(&daemon.runs()[0]));
    assert_eq!(browser.evaluate("location.href"), step);
    let asked =
        browser.evaluate("performance.getEntriesByType('resource').map((each) => each.name)");
    assert!(
        asked.as_array().unwrap().iter().all(|url| url.as_str().unwrap().starts_with(&address))
    );
    assert_eq!(json!(browser.errors()), json!([]));
}

#[test]
fn a_coordinator_opens_to_its_tasks_with_their_tool_calls_bids_and_verdicts() {
    let gate = Gate::default();
    let held = gate.clone();
    let model = Model::new(move |request| match request.system() {
        _ if request.is_planning() => {
            Reply::text(json!({"tasks": [{"title": "Dig", "description": "Dig.", "verify": true}]}))
        }
        system if system.contains("You judge.") => {
            Reply::text(json!({"accept": true, "critique": "It holds."}))
        }
        system if system.contains("You dig.") && request.said_by("tool").is_empty() => {
            held.wait();
            Reply::calls(&[("spade", json!({"depth": 3}))])
        }
        _ => Reply::text("a bone"),
    });
    let project = Project::with_model(
        &model,
        "defaults: {provider: mock, model: m}
tools: [{id: spade, description: Digs., parameters: {type: object}, command: [echo, struck something]}]
agents:
  - {id: chief, role: coordinator, workers: [digger], coordinator: {mode: team, judges: [judge], approve_plan: true}}
  - {id: digger, role: worker, system_prompt: You dig., tools: [spade]}
  - {id: judge, role: worker, system_prompt: You judge.}",
    );
    let daemon = project.serve(&[]);
    let browser = signed_in(&project);
    browser.click(".card .opener", "");
    browser.see(".card.kind-worker", "digger");
    let run = daemon.submit("chief", "go");
    browser.click(".recent", "chief");
    browser.see(".decision .plan li", "digger");
    browser.click(".decision button", "Approve");
    browser.click("nav a", "Lattice");
    browser.see(".targets", "");
    browser.click(".card .opener", "");
    browser.see(".card.kind-task.running", "Dig");
    gate.open();
    daemon.settled(&run);
    go(&browser, &daemon, "runs/last");
    browser.click(".run .card.kind-task", "Dig");
    browser.see(".bids .won", "digger");
    browser.see(".turns", "It holds.");
    browser.click(".fold summary", r#"{"depth":3}"#);
    browser.see(".fold pre", "struck something");
    browser.see(".row .span-tool", "");
    assert_eq!(json!(browser.errors()), json!([]));
}

#[test]
fn a_shared_link_asks_for_the_token_and_then_cancel_and_rerun_work_from_it() {
    let project = Project::new(
        "agents: [{id: one, command: cat}, {id: two, depends_on: [one], command: cat, approval: true}]",
    );
    let daemon = project.serve(&[]);
    let run = daemon.fire("one", "go");
    let browser = Browser::start();
    go(&browser, &daemon, &format!("runs/{}?step=1", id_of(&run)));
    browser.type_in(".sign-in input", &format!("wrong{ENTER}"));
    browser.see(".error", "That is not the token.");
    browser.evaluate("document.querySelector('input').value = ''");
    browser.type_in(".sign-in input", &format!("{}{ENTER}", daemon.token));
    browser.see(".panel h2", "two");

    browser.click(".title button", "Cancel");
    browser.click("dialog button", "Cancel the run");
    browser.see(".title .badge", "cancelled");
    assert_eq!(daemon.get("/ui/pulse")["asking"], json!([]));
    browser.click(".title button", "Rerun");
    browser.see(".title .badge", "waiting");
    browser.see(".card", "reused");
    assert_eq!(daemon.runs().len(), 2);

    browser.click("[title='Sign out']", "");
    browser.see(".sign-in", "");
    assert_eq!(browser.evaluate("localStorage.length"), 0);
}

#[test]
fn the_page_follows_the_files_and_works_by_keyboard() {
    let project = Project::new(ECHO);
    let daemon = project.serve(&[]);
    let browser = signed_in(&project);
    project.write("workflows/more.yaml", "agents: [{id: later, depends_on: [echo], command: cat}]");
    browser.see(".card", "later");
    browser.type_in(".port", &RIGHT.repeat(2));
    browser.see(".panel h2", "later");
    project.write("workflows/broken.yaml", "agents: [{id: typo, comand: cat}]");
    browser.see(".problems pre", "workflows/broken.yaml:1");

    daemon.fire("bad", "the oldest");
    (0..30).for_each(|number| drop(daemon.fire("echo", &format!("goal {number}"))));
    browser.type_in("body", "r");
    browser.see("td", "goal 29");
    assert_eq!(browser.count("tbody tr"), 25);
    browser.click(".paging a", "Older");
    browser.see("td", "the oldest");
    assert_eq!(browser.count("tbody tr"), 6);
    browser.click(".filters button", "failed");
    wait_until("only the failed run", || browser.count("tbody tr") == 1);
    assert_eq!(browser.evaluate("location.hash"), "#/runs?status=failed");

    let background = "getComputedStyle(document.body).backgroundColor";
    let before = browser.evaluate(background);
    browser.type_in("body", "t");
    assert_ne!(browser.evaluate(background), before);
    assert_eq!(json!(browser.errors()), json!([]));
}

#[test]
fn a_run_of_many_steps_or_a_huge_output_puts_little_on_the_page() {
    let skipped = (1..3000).map(|at| {
        format!("\n  - {{id: n{at}, depends_on: [n{}], when: 'false', command: cat}}", at / 2)
    });
    let first = "agents:\n  - {id: n0, command: [sh, -c, 'yes line | head -c 5000000']}";
    let project = Project::new(&format!("{first}{}", skipped.collect::<String>()));
    let daemon = project.serve(&[]);
    daemon.fire("n0", "go");
    let browser = signed_in(&project);
    go(&browser, &daemon, "runs/last?step=0");
    browser.see(".panel .text button", "Show more (5M characters left)");
    browser.type_in(".scroller", END);
    browser.see(".row[aria-selected=true]", "n2999");
    assert!(browser.count("*") < 6000);
    assert!(browser.evaluate("document.body.textContent.length").as_u64().unwrap() < 100_000);
}

#[test]
fn a_tree_of_200_nodes_opens_legibly_on_what_waits_and_its_goal_reads_as_it_runs() {
    let nodes = (1..200).map(|at: usize| {
        let (parent, rest) =
            (at.saturating_sub(4) / 3, if at == 199 { "approval: true" } else { "" });
        format!("\n  - {{id: n{at}, depends_on: [n{parent}], command: 'true', {rest}}}")
    });
    let project = Project::new(&format!(
        "agents:\n  - {{id: n0, command: cat}}{}",
        nodes.collect::<String>()
    ));
    let daemon = project.serve(&[]);
    daemon.fire("n0", "pay \u{202e}001");
    let browser = signed_in(&project);
    for (place, page) in [("", ".stage"), ("runs/last", ".run")] {
        go(&browser, &daemon, place);
        browser.see(&format!("{page} .card.waiting"), "n199");
        let letters = "document.querySelector('.card b').getBoundingClientRect().height";
        assert!(browser.evaluate(letters).as_f64().unwrap() >= 11.0);
        browser.see(".remark", "of 200 in sight");
        browser.click("[title=Fit]", "");
        wait_until("every card", || browser.count(".card") == 200);
    }
    for (place, selector) in [("inbox", ".decision header a"), ("runs", "td"), ("", ".recent")] {
        go(&browser, &daemon, place);
        browser.see(selector, "pay \\u{202e}001");
        assert_eq!(browser.evaluate("document.body.textContent.includes('\\u202e')"), false);
    }
    assert_eq!(json!(browser.errors()), json!([]));
}

#[test]
fn open_hands_the_browser_a_private_file_whose_link_works_once_and_holds_no_token() {
    let project = Project::new(ECHO);
    assert_has(project.run(&["open"]).expect(1).stderr, "start one with `lattice serve`");
    let (program, said) = (project.path("browser"), project.path("arguments"));
    project.script("browser", &format!("echo \"$@\" > {}", said.display()));
    let project = project.env("BROWSER", program.to_str().unwrap());
    let daemon = project.serve(&[]);
    assert_eq!(project.run(&["open"]).expect(0).stdout, format!("http://{}/\n", daemon.address));
    let file =
        wait_for("the browser", || project.read("arguments").strip_suffix('\n').map(String::from));
    assert_eq!(std::fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let page = std::fs::read_to_string(&file).unwrap();
    assert!(!page.contains(&daemon.token));

    let browser = Browser::start();
    browser.visit(&format!("file://{file}"));
    browser.see(".card", "echo");
    assert_eq!(browser.evaluate("location.hash"), "#/");
    browser.click("[title='Sign out']", "");
    browser.visit(&format!("file://{file}"));
    browser.see(".error", "was used or has expired");

    daemon.kill();
    assert_has(project.run(&["open"]).expect(1).stderr, "no daemon is serving");
}

#[test]
fn the_inbox_holds_a_decision_of_a_run_that_is_still_at_work_and_survives_a_restart() {
    let project = Project::new(
        "workflows: [{id: both, agents: [asks, works]}]
agents: [{id: asks, command: cat, approval: true}, {id: works, command: [sleep, '600'], idempotent: true}]",
    );
    let daemon = project.serve(&[]);
    let run = daemon.submit("both", "go");
    assert_eq!(run["status"], "running");
    daemon.kill();
    let daemon = project.serve(&[]);
    assert_eq!(daemon.get("/ui/pulse")["asking"], json!([[run["id"], [1]]]));
    let spans = &daemon.get("/ui/runs/last/steps")["steps"][1]["spans"];
    assert_eq!(spans[0]["note"], "cut off by a restart");
    daemon.post("/v1/runs/last/decisions/d1", json!({"approve": true}));
    assert_eq!(daemon.get("/ui/pulse")["asking"], json!([]));
    daemon.post("/v1/runs/last/cancel", json!({}));
}

#[test]
fn the_files_are_open_under_a_strict_policy_and_bad_requests_are_refused() {
    let project = Project::new(ECHO).env("LATTICE_TOKEN", "not the one that is sent");
    let daemon = project.serve(&[]);
    let page = daemon.request(Method::GET, "/").send().unwrap();
    let policy = page.headers()["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
    for entry in std::fs::read_dir("src/dashboard/assets").unwrap() {
        let path = format!("/assets/{}", entry.unwrap().file_name().display());
        let response = daemon.request(Method::GET, &path).send().unwrap();
        assert_eq!(response.status(), 200, "{path}");
        let again =
            daemon.request(Method::GET, &path).header("if-none-match", &response.headers()["etag"]);
        assert_eq!(again.send().unwrap().status(), 304);
    }
    assert_eq!(Daemon::send(daemon.request(Method::GET, "/assets/..%2Fmod.rs")).0, 404);
    assert_eq!(daemon.post("/ui/sign-in", json!({})).0, 401);

    let project = Project::new(ECHO);
    let daemon = project.serve(&[]);
    for sketch in
        [json!({"sizes": [[1, 1]], "edges": [[0, 1]]}), json!({"sizes": [[0, 1]], "edges": []})]
    {
        assert_eq!(daemon.post("/ui/layout", sketch).0, 400);
    }
    daemon.fire("echo", "go");
    assert_eq!(Daemon::send(daemon.request(Method::GET, "/ui/runs/last/steps/1")).0, 404);
}

#[test]
fn a_reply_is_shown_while_it_streams() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let project = Project::new("agents: [{id: poet, provider: ollama, model: m}]")
        .env("OLLAMA_HOST", format!("http://{}", listener.local_addr().unwrap()));
    let daemon = project.serve(&[]);
    let browser = signed_in(&project);
    daemon.submit("poet", "go");
    let (mut reply, _) = listener.accept().unwrap();
    go(&browser, &daemon, "runs/last");
    browser.see(".run .card.running", "poet");
    write!(reply, "HTTP/1.1 200 OK\r\ncontent-type: application/x-ndjson\r\n\r\n").unwrap();
    // Tokens are not kept, so those sent before the page has connected are not shown.
    wait_until("streamed text", || {
        writeln!(reply, "{}", json!({"message": {"content": "<i>la</i>"}, "done": false})).unwrap();
        browser.count(".speech") == 1
    });
    writeln!(reply, "{}", json!({"message": {"content": " fin"}, "done": false})).unwrap();
    browser.see(".speech", "<i>la</i> fin");
    writeln!(reply, "{}", json!({"done": true, "done_reason": "stop"})).unwrap();
    reply.shutdown(std::net::Shutdown::Write).unwrap();
    browser.see(".panel .text", "<i>la</i> fin");
    assert_eq!(browser.count(".speech"), 0);
}
