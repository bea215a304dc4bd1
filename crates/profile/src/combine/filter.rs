//! Narrows a profile down to some of its stacks.

use crate::{Label, LabelValue, Merger, Profile, Sample};

/// A condition that a sample must meet to be kept.
pub enum Filter<'a> {
    /// One of its frames has a name that passes this test.
    Focus(&'a dyn Fn(&str) -> bool),
    /// None of its frames has a name that passes this test.
    Ignore(&'a dyn Fn(&str) -> bool),
    /// Its thread's name or ID passes this test. Folded stacks have that name as their first frame.
    Thread(&'a dyn Fn(&str) -> bool),
    /// One of its labels passes this test of key and value.
    Label(&'a dyn Fn(&str, &str) -> bool),
}

impl Profile {
    /// Keeps the samples that meet all of `filters`, and drops the table entries that
    /// they do not use.
    pub fn filtered(mut self, filters: &[Filter]) -> Profile {
        if filters.is_empty() {
            return self;
        }
        for filter in filters {
            let (at, labelled) = match *filter {
                Filter::Focus(test) | Filter::Ignore(test) => {
                    (self.locations_named(test), Vec::new())
                }
                Filter::Thread(test) => {
                    let is_thread = |key: &str| [Label::THREAD, Label::TID].contains(&key);
                    let labelled = self.sets_labelled(&|key, value| is_thread(key) && test(value));
                    (self.locations_named(test), labelled)
                }
                Filter::Label(test) => (Vec::new(), self.sets_labelled(test)),
            };
            let has_thread = self.sets_labelled(&|key, _| key == Label::THREAD);
            self.samples.retain(|sample| {
                let passes = |location: &u32| at[*location as usize];
                let is_first_frame =
                    |root: &u32| passes(root) && self.locations[*root as usize].module.is_none();
                let set = sample.labels as usize;
                match filter {
                    Filter::Focus(_) => sample.stack.iter().any(passes),
                    Filter::Ignore(_) => !sample.stack.iter().any(passes),
                    Filter::Thread(_) => {
                        labelled[set]
                            || (!has_thread[set] && sample.stack.last().is_some_and(is_first_frame))
                    }
                    Filter::Label(_) => labelled[set],
                }
            });
        }
        // If no base sample is left, add one of weight 0, so that the profile stays differential.
        let is_base = self.base_sets();
        if let Some(set) = is_base.iter().position(|&is_base| is_base)
            && let Some(first) = self.samples.first()
            && !(self.samples.iter()).any(|sample| is_base[sample.labels as usize])
        {
            self.label_sets[set] = vec![Label::base()];
            self.samples.push(Sample {
                stack: first.stack.clone(),
                labels: set as u32,
                values: vec![0; self.sample_types.len()],
                ..Sample::default()
            });
        }
        Merger::new(&self).finish()
    }

    fn locations_named(&self, test: &dyn Fn(&str) -> bool) -> Vec<bool> {
        // Many locations lie in one function, and a test may be slow.
        let mut verdicts = rustc_hash::FxHashMap::default();
        let mut passes = |name| {
            *verdicts
                .entry(name)
                .or_insert_with_key(|name: &std::borrow::Cow<str>| test(name))
        };
        let locations = 0..self.locations.len() as u32;
        locations
            .map(|at| self.frames(at).any(|frame| passes(frame.name)))
            .collect()
    }

    fn sets_labelled(&self, test: &dyn Fn(&str, &str) -> bool) -> Vec<bool> {
        let passes = |label: &Label| match &label.value {
            LabelValue::Text(text) => test(&label.key, text),
            LabelValue::Number(number) => test(&label.key, &number.to_string()),
        };
        self.label_sets
            .iter()
            .map(|set| set.iter().any(passes))
            .collect()
    }
}
