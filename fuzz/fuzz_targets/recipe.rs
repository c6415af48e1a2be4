//! Recipe files, separated by form feeds: `main`, then two that it may import.
#![no_main]

use actorctl::recipe::{Entry, Source};
use actorctl_fuzz::ROOT_FOLDER;

libfuzzer_sys::fuzz_target!(|texts: &str| {
    let source = |(name, text): (&str, &str)| {
        let extension = if text.starts_with('{') { "json" } else { "md" };
        Source { path: format!("{ROOT_FOLDER}/{name}.{extension}").into(), text: text.into() }
    };
    let sources: Vec<_> =
        ["main", "greet", "other"].into_iter().zip(texts.split('\u{c}')).map(source).collect();
    actorctl_fuzz::resolve(Entry::Recipe("main"), &sources);
});
