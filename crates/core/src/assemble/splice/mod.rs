//! Splices a precise sample's instruction onto the stack that its interrupt captured a moment
//! later. During that delay, the skid, functions may have been called or may have returned.

mod call_graph;
mod runtimes;

pub(crate) use call_graph::CallGraph;
pub(super) use call_graph::KnownCode;
pub(super) use runtimes::splice_user;

/// How many native frames from the leaf are searched. A skid is some tens of instructions, so a
/// match further towards the root would be a coincidence.
const DEEPEST_MATCH: usize = 16;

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
    /// The leaf cannot be placed: its callers have returned, or no frame is known to call it.
    Skid,
}

/// `stack` is leaf first.
pub(crate) fn splice(leaf: u64, stack: &[u64], code: &mut impl Code) -> Spliced {
    if stack.is_empty() {
        return Spliced::Placed(vec![leaf]);
    }
    let native = (0..stack.len()).filter(|&at| !code.is_interpreted(stack[at]));
    let near = Vec::from_iter(native.take(DEEPEST_MATCH));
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

    /// Frame N lies in function N / 10, and function F calls F + 1 at frame 10 * F + 5. Frames from
    /// 1000 up are interpreted.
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
        let far = [[95; DEEPEST_MATCH].as_slice(), &[15]].concat();
        assert_eq!(splice(11, &far, &mut Ladder), Spliced::Skid);
    }
}
