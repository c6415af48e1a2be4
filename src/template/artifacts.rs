//! Artifacts as a recipe or a caller declares them.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::Value;

use super::Values;
use super::evaluate::Evaluator;
use super::field::Field;
use super::frame::Frame;
use super::site::{Flaw, Site};
use super::stored::Artifact;
use super::text::Text;

const MAX_PATH_BYTES: usize = 4096;

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "Artifact")]
enum Shape {
    Path(String),
    Detailed {
        path: String,
        kind: Option<String>,
        media_type: Option<String>,
        #[serde(default)]
        required: bool,
    },
}

pub struct Declared {
    /// Its path is as written.
    pub artifact: Artifact,
    pub path: Text,
    pub site: Site,
}

pub struct Artifacts(pub Vec<Declared>);

impl Declared {
    fn read(name: &str, value: &Value, site: Site) -> Result<Self, Flaw> {
        let (path, kind, media_type, required) = match Shape::deserialize(value) {
            Ok(Shape::Path(path)) => (path, None, None, false),
            Ok(Shape::Detailed { path, kind, media_type, required }) => {
                (path, kind, media_type, required)
            }
            Err(_) => {
                return Err(
                    site.expected("a path, or {path, kind?, media_type?, required?}", value)
                );
            }
        };
        let text = Text::parse(&path);
        if let Some(flaw) = text.flaw(&site) {
            return Err(flaw);
        }
        let artifact = Artifact { name: name.into(), path, kind, media_type, required };
        Ok(Self { artifact, path: text, site })
    }

    /// The path may still be relative.
    pub(super) fn resolve<'a>(
        &'a self,
        evaluator: &mut Evaluator<'a>,
        root: Frame<'a, '_>,
    ) -> Result<Artifact, Flaw> {
        let path = evaluator.fill(&self.path, &self.site, root)?;
        if path.is_empty() || path.len() > MAX_PATH_BYTES || path.contains('\0') {
            let message = format!(
                "the path of artifact `{}` is empty, too long or has a NUL byte",
                self.artifact.name
            );
            return Err(self.site.invalid(message));
        }
        Ok(Artifact { path, ..self.artifact.clone() })
    }
}

impl Field for Artifacts {
    fn read(value: &Value, site: &Site) -> Result<Self, Flaw> {
        let entries = Values::read(value, site)?;
        let declared =
            entries.iter().map(|(name, value)| Declared::read(name, value, site.child(name)));
        declared.collect::<Result<_, _>>().map(Self)
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<BTreeMap<String, Shape>>()
    }
}
