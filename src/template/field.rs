//! Reading the keys of an object one by one, so that each keeps its own place and its own flaw.
//!
//! [`fields!`] declares such an object once; its parser, its known keys and its JSON Schema follow.

use std::sync::Arc;

use schemars::{Schema, SchemaGenerator};
use serde_json::Value;

use super::Values;
use super::site::{Flaw, Site};
use super::text::Text;

/// Something that a key can hold.
pub trait Field: Sized {
    /// Whether the placeholders of [`Self::text`] may lack a value.
    const TOLERATES_MISSING: bool = false;

    fn read(value: &Value, site: &Site) -> Result<Self, Flaw>;

    fn schema(generator: &mut SchemaGenerator) -> Schema;

    fn text(&self) -> Option<&Text> {
        None
    }
}

/// A key that is present and not null.
pub struct Stated<T> {
    pub site: Site,
    pub value: Result<T, Flaw>,
}

/// Shared, because every import of a recipe carries that recipe's flags.
pub type Slot<T> = Option<Arc<Stated<T>>>;

impl<T: Field> Stated<T> {
    pub fn new(value: &Value, site: Site) -> Arc<Self> {
        Arc::new(Self { value: T::read(value, &site), site })
    }

    pub fn under(key: &str, object: &Values, site: &Site) -> Slot<T> {
        let value = object.get(key).filter(|value| !value.is_null())?;
        Some(Self::new(value, site.child(key)))
    }

    pub fn get(&self) -> Result<&T, Flaw> {
        self.value.as_ref().map_err(Flaw::clone)
    }
}

/// What a slot holds, unless that is flawed.
pub fn get<T: Field>(slot: &Slot<T>) -> Result<Option<&T>, Flaw> {
    slot.as_deref().map(Stated::get).transpose()
}

/// A text that will be resolved, and where it stands.
pub struct Written<'a> {
    pub text: &'a Text,
    pub site: &'a Site,
    pub tolerates_missing: bool,
}

/// What can be asked of a stated key without knowing its type.
pub trait AnyStated {
    fn flaw(&self) -> Option<Flaw>;
    fn written(&self) -> Option<Written<'_>>;
}

impl<T: Field> AnyStated for Stated<T> {
    fn flaw(&self) -> Option<Flaw> {
        self.get().err()
    }

    fn written(&self) -> Option<Written<'_>> {
        let text = self.value.as_ref().ok()?.text()?;
        Some(Written { text, site: &self.site, tolerates_missing: T::TOLERATES_MISSING })
    }
}

/// An object declared with [`fields!`].
pub trait Fields {
    fn keys() -> impl Iterator<Item = &'static str>;

    fn read(object: &Values, site: &Site) -> Self;

    /// Takes from `other` the keys that this one lacks.
    fn or(self, other: &Self) -> Self;

    fn stated(&self) -> impl Iterator<Item = &dyn AnyStated>;

    /// The `properties` of its JSON Schema.
    fn properties(generator: &mut SchemaGenerator) -> Values;

    fn flaw(&self) -> Option<Flaw> {
        self.stated().find_map(AnyStated::flaw)
    }
}

pub fn key_of(field: &'static str) -> &'static str {
    field.trim_start_matches("r#")
}

pub fn property<T: Field>(description: &str, generator: &mut SchemaGenerator) -> Value {
    let schemas = [T::schema(generator), generator.subschema_for::<()>()];
    serde_json::json!({ "description": description.trim(), "anyOf": schemas })
}

macro_rules! fields {
    ($(#[$meta:meta])* pub struct $name:ident { $(#[doc = $doc:literal] $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Default)]
        pub struct $name {
            $(#[doc = $doc] pub $field: $crate::template::field::Slot<$type>,)*
        }

        const _: () = {
            use $crate::template::field::{AnyStated, Fields, Stated, key_of, property};
            use $crate::template::{Values, site::Site};

            impl Fields for $name {
                fn keys() -> impl Iterator<Item = &'static str> {
                    [$(key_of(stringify!($field))),*].into_iter()
                }

                fn read(object: &Values, site: &Site) -> Self {
                    Self { $($field: Stated::under(key_of(stringify!($field)), object, site)),* }
                }

                fn or(self, other: &Self) -> Self {
                    Self { $($field: self.$field.or_else(|| other.$field.clone())),* }
                }

                fn stated(&self) -> impl Iterator<Item = &dyn AnyStated> {
                    [$(self.$field.as_deref().map(|it| it as &dyn AnyStated)),*].into_iter().flatten()
                }

                fn properties(generator: &mut schemars::SchemaGenerator) -> Values {
                    let schemas = [$(property::<$type>($doc, generator)),*];
                    Self::keys().map(String::from).zip(schemas).collect()
                }
            }
        };
    };
}
pub(crate) use fields;

impl Field for bool {
    fn read(value: &Value, site: &Site) -> Result<Self, Flaw> {
        value.as_bool().ok_or_else(|| site.expected("true or false", value))
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<Self>()
    }
}

impl Field for String {
    fn read(value: &Value, site: &Site) -> Result<Self, Flaw> {
        value.as_str().map(Self::from).ok_or_else(|| site.expected("a string", value))
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<Self>()
    }
}

impl Field for Values {
    fn read(value: &Value, site: &Site) -> Result<Self, Flaw> {
        value.as_object().cloned().ok_or_else(|| site.expected("an object", value))
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<Self>()
    }
}
