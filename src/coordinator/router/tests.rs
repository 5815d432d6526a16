use std::collections::BTreeMap;

use serde_json::Value;

use super::*;

fn too_long(goal: &str) -> bool {
    why_not_simple(goal) == Some(TOO_LONG)
}

/// The share judged rightly. Prints the misses and the figures for each language.
fn accuracy(lines: &str) -> f64 {
    let mut scores = BTreeMap::<String, (u32, u32)>::new();
    for line in lines.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let verdict = why_not_simple(case["goal"].as_str().unwrap());
        let right = case["simple"] == verdict.is_none();
        if !right {
            println!("miss: {} judged {verdict:?}", case["goal"]);
        }
        for key in ["all", case["language"].as_str().unwrap()] {
            let score = scores.entry(key.to_owned()).or_default();
            *score = (score.0 + u32::from(right), score.1 + 1);
        }
    }
    for (language, (right, all)) in &scores {
        println!("{language}: {right}/{all}");
    }
    f64::from(scores["all"].0) / f64::from(scores["all"].1)
}

#[test]
fn a_goal_may_be_exactly_200_units_long() {
    let mut edges = vec![
        "%".repeat(200),
        "я".repeat(200),
        "ab ".repeat(100),
        "café1 ".repeat(50),
        "ｗｏｒｄｓ　".repeat(50),
        format!("{} ", "a".repeat(32)).repeat(50),
        "a".repeat(33) + &"%".repeat(167),
        "a".repeat(200),
    ];
    edges.extend(["字", "あ", "カ", "한"].map(|c| c.repeat(88) + "。。"));
    for goal in edges {
        assert!(!too_long(&goal), "{goal}");
        assert!(too_long(&format!("{goal}a")), "{goal}");
    }
    assert!(too_long(&"字".repeat(89)));
}

#[test]
fn a_huge_goal_never_reaches_the_patterns() {
    for piece in ["a", "ab ", "字"] {
        assert!(too_long(&piece.repeat((8 << 20) / piece.len())));
    }
    assert_eq!(normalized(&format!("say{}hi", " ".repeat(8 << 20))).unwrap(), "say hi");
}

#[test]
fn an_empty_goal_is_simple() {
    assert_eq!(why_not_simple(""), None);
    assert_eq!(why_not_simple(" \n"), None);
}

#[test]
fn the_reason_names_the_order_in_any_case_or_width() {
    for (goal, reason) in [
        ("lint it, then ship it", SEQUENCE),
        ("probe the hosts in parallel", PARALLEL),
        ("coordinate with support", COORDINATION),
        ("write a memo and a slide deck", DELIVERABLES),
    ] {
        let widen = |c| if c == ' ' { '　' } else { char::from_u32(c as u32 + 0xFEE0).unwrap() };
        let wide: String = goal.to_uppercase().chars().map(widen).collect();
        assert_eq!(why_not_simple(goal), Some(reason));
        assert_eq!(why_not_simple(&wide), Some(reason));
    }
}

#[test]
fn goals_it_was_tuned_on_are_judged_rightly() {
    assert!(accuracy(include_str!("tuning.jsonl")) >= 0.95);
}

/// A model that saw neither the rules nor the other goals wrote and labelled these.
/// Once a rule is changed in answer to one of these goals, they belong in the tuning file.
#[test]
fn nine_in_ten_held_back_goals_are_judged_rightly() {
    assert!(accuracy(include_str!("held_back.jsonl")) >= 0.90);
}
