//! `args` and `defaults`: the two keys of a node that reach its children.

use std::collections::HashMap;

use schemars::{Schema, SchemaGenerator};
use serde_json::Value;

use super::Values;
use super::field::{Field, fields};
use super::placeholder::Form;
use super::quote;
use super::site::{Flaw, Site};
use super::text::Text;
use super::types::{Declaration, Type};

fields! {
    pub struct Declarations {
        /// The values that the node takes, each as `name[:type][=default]`.
        args: Args,
        /// Values for the names that the caller leaves out.
        defaults: Presets,
    }
}

/// A value written in a recipe. Unlike a caller's, it may hold placeholders.
pub struct Preset {
    pub value: Value,
    /// Present when there is something to substitute.
    pub text: Option<Text>,
    pub site: Site,
}

impl Preset {
    fn new(value: Value, site: Site) -> Self {
        let text = value.as_str().map(Text::parse).filter(|text| !text.is_plain());
        Self { value, text, site }
    }

    /// Its placeholder, when it is exactly `{NAME}` or `{NAME[i]}`.
    pub fn forwarded(&self) -> Option<&Form> {
        let form = &self.text.as_ref()?.lone()?.form;
        (form.bare_name().is_some() || matches!(form, Form::Item { .. })).then_some(form)
    }

    /// `"scope": "{scope}"` passes a value on, and has none of its own.
    pub fn only_forwards(&self, name: &str) -> bool {
        self.forwarded().and_then(Form::bare_name) == Some(name)
    }
}

/// A `defaults` or `values` map.
#[derive(Default)]
pub struct Presets(HashMap<String, Preset>);

impl Presets {
    pub fn get(&self, name: &str) -> Option<&Preset> {
        self.0.get(name)
    }
}

impl Field for Presets {
    fn read(value: &Value, site: &Site) -> Result<Self, Flaw> {
        let preset = |(name, value): (String, Value)| {
            let preset = Preset::new(value, site.child(&name));
            (name, preset)
        };
        Ok(Self(Values::read(value, site)?.into_iter().map(preset).collect()))
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        Values::schema(generator)
    }
}

pub struct Arg {
    pub name: String,
    pub kind: Option<Type>,
    pub site: Site,
}

#[derive(Default)]
pub struct Args {
    pub declared: Vec<Arg>,
    pub defaults: Presets,
}

impl Field for Args {
    fn read(value: &Value, site: &Site) -> Result<Self, Flaw> {
        let items = value.as_array().ok_or_else(|| site.expected("a list of strings", value))?;
        let mut args = Self::default();
        for (index, item) in items.iter().enumerate() {
            let site = site.child(index);
            let Some(parsed) = item.as_str().map(str::trim).and_then(Declaration::parse) else {
                let found = quote::excerpt(&item.to_string());
                return Err(site.invalid(format!("{found} in `args` is not name[:type][=default]")));
            };
            let Declaration { name, kind, default } = parsed.map_err(|error| site.flaw(error))?;
            if let Some(default) = default {
                args.defaults.0.insert(name.into(), Preset::new(default.into(), site.clone()));
            }
            args.declared.push(Arg { name: name.into(), kind, site });
        }
        Ok(args)
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<Vec<String>>()
    }
}
