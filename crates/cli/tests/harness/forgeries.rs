//! Targets that forge their runtime's stacks.

use super::Stacks;

/// Demands that the stacks under each forgery are cut, and that those under none are whole.
#[track_caller]
pub fn assert_forgeries_cut(stacks: &Stacks, forgeries: &[&str]) {
    let under = |what: &str| {
        let function = format!("under_{what}");
        let found = stacks.filter(|frames| frames.iter().any(|it| it.starts_with(&function)));
        assert!(found.total() >= 20, "nothing is {function}:\n{stacks}");
        found
    };
    under("nothing").assert_whole(0.9);
    for found in forgeries.iter().map(|forgery| under(forgery)) {
        assert!(found.share(&found.incomplete()) > 0.95, "{found}");
    }
}
