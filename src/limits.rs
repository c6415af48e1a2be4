//! The limits that a user may set, under `[limits]` in `config.toml`.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The size of one recipe file.
    pub recipe_bytes: u64,
    /// Files in one chain of imports or delegations, counting the first.
    pub import_depth: usize,
    /// The values of one spawn, as JSON.
    pub values_bytes: u64,
    /// What is kept of one stream of one step.
    pub output_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            recipe_bytes: 1 << 20,
            import_depth: 32,
            values_bytes: 16 << 20,
            output_bytes: 1 << 30,
        }
    }
}
