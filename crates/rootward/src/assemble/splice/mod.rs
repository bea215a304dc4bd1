//! Puts the instruction that a precise sample names on the stack that its interrupt found a moment
//! later, by when calls may have been made and functions may have returned.

mod call_graph;
mod runtimes;

pub(crate) use call_graph::CallGraph;
pub(super) use call_graph::KnownCode;
pub(super) use runtimes::splice_user;

/// A skid is some tens of instructions. A match further up than this is one by chance.
const DEEPEST_CUT: usize = 16;

/// What is known of the frames of one address space.
pub(crate) trait Code {
    /// Whether both frames are known to lie in one function.
    fn same_function(&mut self, frame: u64, other: u64) -> bool;
    /// Where the function of `caller` calls that of `callee`, if it is known to.
    fn call_site(&mut self, caller: u64, callee: u64) -> Option<u64>;
    /// Whether a runtime added this frame, as a callee of the next native one.
    fn is_interpreted(&self, frame: u64) -> bool;
}

/// A stack with a precise leaf.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Spliced {
    /// Its frames, leaf first.
    Placed(Vec<u64>),
    /// The leaf's callers have returned, or nothing shows who they are.
    Skid,
}

/// `stack` is leaf first.
pub(crate) fn splice(leaf: u64, stack: &[u64], code: &mut impl Code) -> Spliced {
    if stack.is_empty() {
        return Spliced::Placed(vec![leaf]);
    }
    let native = (0..stack.len()).filter(|&at| !code.is_interpreted(stack[at]));
    let near = Vec::from_iter(native.take(DEEPEST_CUT));
    let own = near.iter().find(|&&at| code.same_function(stack[at], leaf));
    let (callee, at, frame) = match own {
        Some(&at) => (None, at, leaf),
        None => {
            let site = |&at: &usize| Some((Some(leaf), at, code.call_site(stack[at], leaf)?));
            match near.iter().find_map(site) {
                Some(found) => found,
                None => return Spliced::Skid,
            }
        }
    };
    let above = stack[..at].iter().rev();
    let interpreted = above.take_while(|&&it| code.is_interpreted(it)).count();
    let mut frames = Vec::from_iter(callee);
    frames.extend(&stack[at - interpreted..at]);
    frames.push(frame);
    frames.extend(&stack[at + 1..]);
    Spliced::Placed(frames)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A frame's tens are its function, which calls the next at its 5. From 1000 on they are a
    /// runtime's.
    struct Ladder;

    impl Code for Ladder {
        fn same_function(&mut self, frame: u64, other: u64) -> bool {
            frame / 10 == other / 10
        }

        fn call_site(&mut self, caller: u64, callee: u64) -> Option<u64> {
            (caller / 10 + 1 == callee / 10).then_some(caller / 10 * 10 + 5)
        }

        fn is_interpreted(&self, frame: u64) -> bool {
            frame >= 1000
        }
    }

    #[test]
    fn each_rule_places_its_leaf() {
        let cases: [(u64, &[u64], &[u64]); 7] = [
            (31, &[38, 25, 15], &[31, 25, 15]),
            (21, &[38, 25, 26, 15], &[21, 26, 15]),
            (41, &[38, 25], &[41, 35, 25]),
            (31, &[78, 27, 15], &[31, 25, 15]),
            (21, &[1001, 38, 1002, 25], &[1002, 21]),
            (31, &[78, 1002, 27], &[31, 1002, 25]),
            (31, &[], &[31]),
        ];
        for (leaf, stack, expected) in cases {
            let spliced = splice(leaf, stack, &mut Ladder);
            assert_eq!(spliced, Spliced::Placed(expected.into()));
        }
    }

    #[test]
    fn a_leaf_whose_caller_is_gone_or_far_up_is_skid() {
        assert_eq!(splice(41, &[28, 15], &mut Ladder), Spliced::Skid);
        let far = [[95; DEEPEST_CUT].as_slice(), &[15]].concat();
        assert_eq!(splice(11, &far, &mut Ladder), Spliced::Skid);
    }
}
