//! What the SVG and the viewer share: which frames count as the same, and their colours.

use std::borrow::Cow;

use crate::stacks::{NO_STACK, Step};
use crate::{CodeKind, DisplayFrame, Language, Profile, printable};

/// The colours of a differential graph, for weight that is unchanged, has grown and has shrunk.
pub(crate) const SAME_FILL: &str = "#dcdee2";
pub(crate) const MORE_FILL: &str = "#f58f80";
pub(crate) const LESS_FILL: &str = "#7fb6f0";
pub(crate) const DARK_INK: &str = "#1d1f24";

/// A box's identity in a flame graph.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct GraphFrame<'a> {
    pub name: Cow<'a, str>,
    pub style: Style,
    pub module: &'a str,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Style {
    Thread,
    Native,
    Inlined,
    Kernel,
    In(Language),
    Jit,
    Waker,
    WakerKernel,
    Cut,
    Lost,
    Marker,
}

impl<'a> GraphFrame<'a> {
    pub fn new(step: Step<'a>) -> Self {
        let (name, style, module) = match step {
            Step::Thread(name) => (name.into(), Style::Thread, ""),
            Step::Nothing => (NO_STACK.into(), Style::Marker, ""),
            Step::Sleeper(frame) => {
                let (style, module) = (Style::of(&frame), frame.module_name());
                (frame.name, style, module)
            }
            Step::Waker(frame) => {
                let style = match Style::of(&frame) {
                    alarm @ (Style::Cut | Style::Lost) => alarm,
                    Style::Kernel => Style::WakerKernel,
                    _ => Style::Waker,
                };
                let module = frame.module_name();
                (frame.name, style, module)
            }
        };
        Self {
            name,
            style,
            module,
        }
    }

    /// Whether it is the `--` between a sleeper's frames and its waker's.
    pub fn is_divider(&self) -> bool {
        self.style == Style::Marker && self.name == "--"
    }

    /// A shorter name for narrow boxes: printable, and with `<…>` for generic arguments.
    pub fn brief_name(&self) -> Cow<'_, str> {
        let name = printable(&self.name);
        match self.style != Style::In(Language::Haskell) && name.contains('<') {
            true => without_generics(&name).map_or(name, Cow::Owned),
            false => name,
        }
    }

    /// The namespace, module or package at the start of `name`, which must be its
    /// [`brief_name`](Self::brief_name). A box too narrow for that name drops this part first.
    pub fn scope<'n>(&self, name: &'n str) -> &'n str {
        let end = match self.style {
            Style::Thread | Style::In(Language::Python) | Style::Jit | Style::Cut | Style::Lost => {
                0
            }
            Style::In(Language::Haskell) => {
                let parts = name.split_inclusive('.');
                let is_module =
                    |part: &&str| part.starts_with(char::is_uppercase) && part.ends_with('.');
                parts.take_while(is_module).map(str::len).sum()
            }
            _ => native_scope_end(name),
        };
        &name[..if end < name.len() { end } else { 0 }]
    }

    /// An index into its style's fills. It is a hash of the name, so it is the same in
    /// every profile.
    pub fn shade(&self) -> usize {
        let sum = (self.name.bytes()).fold(0u32, |sum, byte| {
            sum.wrapping_mul(31).wrapping_add(byte.into())
        });
        sum as usize % self.style.fills().len()
    }
}

impl Style {
    /// In the legend's order.
    pub fn all() -> impl Iterator<Item = Self> {
        let first = [Self::Thread, Self::Native, Self::Inlined, Self::Kernel];
        let last = [
            Self::Jit,
            Self::Waker,
            Self::WakerKernel,
            Self::Cut,
            Self::Lost,
            Self::Marker,
        ];
        first
            .into_iter()
            .chain(Language::ALL.map(Self::In))
            .chain(last)
    }

    /// Its place in that order.
    pub fn index(self) -> usize {
        Self::all().take_while(|&it| it != self).count()
    }

    fn of(frame: &DisplayFrame) -> Self {
        if let Some(language) = frame.language {
            return Self::In(language);
        }
        match frame.kind {
            Some(CodeKind::Kernel) => Self::Kernel,
            Some(CodeKind::Jit) => Self::Jit,
            Some(CodeKind::Native) if frame.inlined => Self::Inlined,
            Some(CodeKind::Native) => Self::Native,
            None if frame.name.starts_with("[incomplete") => Self::Cut,
            None if frame.name.starts_with("[lost") => Self::Lost,
            None => Self::Marker,
        }
    }

    /// Its name in the legend.
    pub fn label(self) -> &'static str {
        match self {
            Self::Thread => "thread",
            Self::Native => "native",
            Self::Inlined => "inlined",
            Self::Kernel => "kernel",
            Self::Jit => "JIT",
            Self::Waker => "waker",
            Self::WakerKernel => "waker in kernel",
            Self::Cut => "cut stack",
            Self::Lost => "lost",
            Self::Marker => "marker",
            Self::In(language) => language.name(),
        }
    }

    /// Its shades. Only truncated and lost stacks are dark, so that they stand out for
    /// colour-blind readers too.
    pub fn fills(self) -> &'static [&'static str] {
        match self {
            Self::Thread => &["#b9c3d0"],
            Self::Native => &["#f7ab66", "#f59d62", "#f9b872", "#f3a476", "#f6b15a"],
            Self::Inlined => &["#fbe2a4", "#f9db92", "#fce8b4"],
            Self::Kernel => &["#8dbdee", "#7fb2e8", "#9cc8f2"],
            Self::In(Language::Haskell) => &["#c6aeee", "#bba1e8", "#d1bdf3"],
            Self::In(Language::Python) => &["#93d3a0", "#84c994", "#a5dcab"],
            Self::In(Language::Java) => &["#a8d97f", "#9bd070", "#b5e090"],
            Self::In(Language::JavaScript) => &["#efb3d2", "#e9a6c9", "#f3c0da"],
            Self::In(Language::Perl) => &["#d9c3a0", "#d1b992", "#e1cdae"],
            Self::In(Language::Php) => &["#b4b9ea", "#a8aee4", "#c0c4f0"],
            Self::In(Language::Ruby) => &["#f5aaa8", "#f19d9b", "#f8b8b6"],
            Self::In(Language::Erlang) => &["#e6a9e6", "#df9cdf", "#ecb7ec"],
            Self::In(Language::Dotnet) => &["#d3c4f7", "#c9b7f3", "#dcd0fa"],
            Self::In(Language::Lua) => &["#9fdcf0", "#90d4ea", "#aee3f4"],
            Self::Jit => &["#cbdb76", "#bfd168", "#d6e38c"],
            Self::Waker => &["#6fcdc3", "#61c3b9", "#7dd4ca"],
            Self::WakerKernel => &["#b7e6e4", "#aadfdd", "#c3ebe9"],
            Self::Cut => &["#d11f35"],
            Self::Lost => &["#9c2391"],
            Self::Marker => &["#dcdad4"],
        }
    }

    /// The colour of text on its fills.
    pub fn ink(self) -> &'static str {
        match self {
            Self::Cut | Self::Lost => "#ffffff",
            _ => DARK_INK,
        }
    }
}

/// The recording's command, if a note gives it.
pub(crate) fn title(profile: &Profile) -> Cow<'_, str> {
    let command = profile.notes.iter().find(|(key, _)| key == "command");
    printable(command.map_or("Flame graph", |(_, value)| value))
}

/// Replaces generic arguments with `<…>`, but leaves `operator<` and `<T as Trait>` alone. `None`
/// if the brackets do not pair up.
fn without_generics(name: &str) -> Option<String> {
    let (mut brief, mut depth) = (String::new(), 0);
    for (at, character) in name.char_indices() {
        let before = &name[..at];
        let follows_name =
            before.ends_with(|last: char| last.is_alphanumeric() || "_}".contains(last));
        match character {
            '<' if depth > 0 => depth += 1,
            '<' if follows_name && !before.ends_with("operator") => {
                brief.push_str("<…>");
                depth = 1;
            }
            '>' if depth > 0 && !before.ends_with('-') => depth -= 1,
            _ if depth == 0 => brief.push(character),
            _ => {}
        }
    }
    (depth == 0).then_some(brief)
}

/// The offset after the last `::` or `/` that is outside brackets and followed by an identifier. So
/// `f::{{closure}}` keeps its `f`, without which it would say nothing.
fn native_scope_end(name: &str) -> usize {
    let (mut depth, mut end) = (0, 0);
    for (at, character) in name.char_indices() {
        let follows_scope = name[..at].ends_with("::") || name[..at].ends_with('/');
        match character {
            '<' | '(' | '[' | '{' => depth += 1,
            '>' | ')' | ']' | '}' => depth -= 1,
            'A'..='Z' | 'a'..='z' | '_' | '~' if depth == 0 && follows_scope => end = at,
            _ => {}
        }
    }
    end
}
