//! Splits a command string into words, before any value is substituted.

use super::field::Written;
use super::site::{Flaw, Mark, Site};
use super::text::Text;

pub struct Command {
    pub words: Vec<Word>,
    pub site: Site,
}

pub struct Word {
    pub text: Text,
    /// A quoted word is kept even when it ends up empty.
    pub quoted: bool,
    escaped: bool,
}

#[derive(Default)]
struct Draft {
    text: String,
    quoted: bool,
    escaped: bool,
}

impl Draft {
    fn finish(self) -> Option<Word> {
        let Self { text, quoted, escaped } = self;
        (quoted || !text.is_empty()).then(|| Word { text: Text::parse(&text), quoted, escaped })
    }
}

pub fn split(command: &str) -> Vec<Word> {
    let mut words = Vec::new();
    let mut draft = Draft::default();
    let mut open_quote = None;
    let mut chars = command.chars();
    while let Some(next) = chars.next() {
        match (open_quote, next) {
            (Some(quote), _) if next == quote => open_quote = None,
            (None | Some('"'), '\\') => {
                draft.text.push(chars.next().unwrap_or('\\'));
                draft.escaped = true;
            }
            (None, '\'' | '"') => (open_quote, draft.quoted) = (Some(next), true),
            (None, _) if next.is_whitespace() => words.extend(std::mem::take(&mut draft).finish()),
            _ => draft.text.push(next),
        }
    }
    words.extend(draft.finish());
    words
}

impl Command {
    pub fn parse(command: &str, site: Site) -> Self {
        Self { words: split(command), site }
    }

    pub fn texts(&self) -> impl Iterator<Item = Written<'_>> {
        self.words.iter().map(|word| Written {
            text: &word.text,
            site: &self.site,
            tolerates_missing: false,
        })
    }

    pub fn flaw(&self) -> Option<Flaw> {
        self.words.iter().find_map(|word| word.text.flaw(&self.site))
    }

    /// Points out the first word that was probably meant for a shell.
    pub fn shell_warning(&self) -> Option<Flaw> {
        let bare = self.words.iter().filter(|word| !word.quoted && !word.escaped);
        let (word, operator) = bare
            .map(|word| word.text.written())
            .find_map(|word| Some((word, shell_operator(word)?)))?;
        let message = format!("`{operator}` is passed as a plain argument, because no shell runs");
        let hint = "use a list of steps, or `sh -c '…'`; if it is meant as an argument, quote it";
        Some(self.site.invalid(message).at(Mark::Text(word.into())).hint(hint.to_owned()))
    }
}

fn shell_operator(word: &str) -> Option<&str> {
    const ALONE: [&str; 9] = ["&&", "||", "|", "|&", ";", "&", "<", "<<", "<<<"];
    const REDIRECTIONS: [&str; 6] = [">>", ">", "2>>", "2>", "1>", "&>"];
    let redirects = |operator: &&str| {
        word.strip_prefix(operator).is_some_and(|to| to.is_empty() || to.starts_with(['/', '&']))
    };
    if ALONE.contains(&word) { Some(word) } else { REDIRECTIONS.into_iter().find(redirects) }
}
