//! A batch that is left alone.

use super::{for_worker, with_worker};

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
