//! A batch that is left alone.

use super::{for_worker, with_worker};
use crate::support::project::Project;

#[test]
fn it_uses_its_ways_on_and_status_opens_with_what_landed_what_needs_you_and_the_cost() {
    let script = "echo done > $FANOUT_TASK
        case $FANOUT_TASK in
          asks) echo 'FANOUT_ASK: Which way?' ;;
          strays) touch strayed ;;
          requests) grep -q Granted $FANOUT_PACKET && touch granted || echo 'FANOUT_SCOPE: granted -- It is needed.' ;;
        esac";
    let project = with_worker(script, "workers = 1");
    let plan = [
        for_worker("asks", &["asks", "shared"], "true"),
        for_worker("needs", &["needs"], "true") + "after = 'asks'\n",
        for_worker("overlaps", &["overlaps", "shared"], "true"),
        for_worker("strays", &["strays"], "true"),
        for_worker("requests", &["requests"], "test -e granted"),
    ];
    let plan = project.plan(&plan.concat());
    project
        .fanout(&["run", plan, "--yes", "--widen", "--detach"])
        .ok();
    project.wait_for("requests", "landed");
    project.wait_for_no_engine();

    let status = project.fanout(&["status"]).ok().stdout;
    let opening: Vec<_> = status.lines().take(4).collect();
    assert_eq!(
        opening[..3],
        [
            "Landed on main: 3 (overlaps, strays, requests)",
            "Needs you: 1 (asks)",
            "Blocked: 1 (needs)"
        ]
    );
    assert!(opening[3].starts_with("Cost: "), "{status}");
}

/// An ACP agent. That of task `asks` wants a permission in every turn, and writes its file if it gets that.
const AGENT: &str = r#"
answer() { echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$1}"; }
while read -r line; do
  id=$(printf %s "$line" | sed -E 's/.*"id":("[^"]*"|[0-9]+).*/\1/')
  case $line in
    *'"initialize"'*) answer '{"protocolVersion":1}' ;;
    *'"session/new"'*) answer '{"sessionId":"s"}' ;;
    *'"session/prompt"'*)
      reply='"yes"'
      if [ $FANOUT_TASK = asks ]; then
        echo '{"jsonrpc":"2.0","id":"p","method":"session/request_permission","params":{"sessionId":"s","toolCall":{"toolCallId":"1","kind":"fetch","title":"Fetch a page"},"options":[{"optionId":"yes","name":"Yes","kind":"allow_once"},{"optionId":"no","name":"No","kind":"reject_once"}]}}'
        read -r reply
      fi
      case $reply in *'"yes"'*) echo $FANOUT_TASK >> list ;; esac
      echo '{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"Done."}}}}'
      answer '{"stopReason":"end_turn"}' ;;
  esac
done"#;

#[test]
fn an_agent_that_waits_for_a_permission_makes_way_and_gets_it_later() {
    let project = Project::new();
    project.script(project.root.join("bin/agent"), AGENT);
    project.user_config("[profile.agent]\nacp = ['agent']\n[roles]\nworker = 'agent'");
    let plan = for_worker("asks", &["list"], "true") + &for_worker("other", &["list"], "true");
    let run = ["run", project.plan(&plan), "--yes", "--widen", "--json"];
    let ran = project.fanout(&run).exits(1);
    assert_eq!(ran.states(), "asks needs_you, other landed");

    project
        .fanout(&["approve", &ran.request("permission")])
        .ok();
    assert_eq!(project.wait_for("asks", "landed")["attempts"], 1);
    assert_eq!(project.read("list"), "other\nasks\n");
}
