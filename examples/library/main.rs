//! Opens a project from Rust, with a provider, a tool and a hook of its own.
//!
//!     cargo run --example library -- examples/library "Refund 250 for order 7"

use latticed::{
    Error, Fault, Message, ModelReply, ModelRequest, Plugins, Project, Run, ToolCall, ToolRequest,
    Update, Verdict,
};
use serde_json::{Value, json};
use std::path::Path;

/// Stands where a model would: it refunds the first number in the goal, and reports the result.
async fn rules(request: ModelRequest) -> Result<ModelReply, Fault> {
    let reply = match request.messages.last() {
        Some(Message::ToolResult(_, result)) => {
            ModelReply { text: result.clone(), ..Default::default() }
        }
        Some(Message::User(goal)) => {
            let amount = goal.split_whitespace().find_map(|word| word.parse::<u64>().ok());
            let amount = amount.ok_or(Fault::Refused("the goal names no amount".into()))?;
            let arguments = json!({"amount": amount});
            let call = ToolCall { name: "refund".into(), arguments, ..Default::default() };
            ModelReply { tool_calls: vec![call], ..Default::default() }
        }
        _ => return Err(Fault::Refused("there is nothing to answer".into())),
    };
    Ok(reply)
}

/// A payment service would be given the key, so that an approved second attempt pays once.
async fn refund(call: ToolRequest) -> Result<String, Fault> {
    Ok(format!("Refunded {}, receipt {:.8}.", call.arguments["amount"], call.idempotency_key))
}

async fn limit(call: Value) -> Result<Verdict, Fault> {
    let is_small = call["arguments"]["amount"].as_u64().is_some_and(|amount| amount <= 100);
    Ok(if is_small { Verdict::Allow } else { Verdict::Ask("it is over 100".into()) })
}

pub async fn serve(folder: &Path, goal: &str) -> Result<Run, Error> {
    let plugins =
        Plugins::new().provider("rules", rules).tool("refund", refund).hook("limit", limit);
    let project = Project::open(folder, plugins).await?;

    let run = project.fire("clerk", goal).await?;
    let mut updates = project.watch(&run.id).await?;
    while let Some(update) = updates.next().await {
        match update {
            Update::Step { node, status, .. } => println!("{node}: {status}"),
            Update::Decision(decision) => {
                println!("approving, although {}", decision.message);
                project.approve(&run.id, &decision.id, None).await?;
            }
            _ => {}
        }
    }
    let run = project.wait(&run.id).await?;
    project.close().await;
    Ok(run)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, folder, goal] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("give the project folder and a goal".into());
    };
    let run = serve(folder.as_ref(), goal).await?;
    run.error.map_or(Ok(()), Err)?;
    println!("{}", run.output.as_str().unwrap_or_default());
    Ok(())
}
