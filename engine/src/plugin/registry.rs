use std::any::Any;
use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::config::{Check, Invalid};

/// An extension point, such as `dyn Sink`. A plugin crate may add its own.
pub trait Kind: 'static {
    /// What users call one, such as `sink`.
    const NAME: &str;
}

/// The settings of a component, and how to make it from them.
///
/// A field's serde name is its key, and may hold dots. A field named `+something` is a group of
/// settings whose keys stand beside the others. Do not use `#[serde(flatten)]`.
pub trait Plugin: DeserializeOwned + JsonSchema + 'static {
    /// The extension point, such as `dyn Sink`.
    type Kind: ?Sized + Kind;

    /// The values of `type` that choose it, in any letter case. The first is its name.
    const NAMES: &[&str];

    /// Keys of Flume's that are accepted and have no effect here. One may end in `*`.
    const IGNORED: &[&str] = &[];

    /// Checks the settings together and makes the component. It must not touch the network or
    /// create anything, since `flumen check` calls it.
    fn build(self, check: &mut Check<'_>) -> Result<Box<Self::Kind>, Invalid>;
}

/// Makes a [`Plugin`](crate::plugin::Plugin) known to every agent that links its crate.
#[macro_export]
macro_rules! register {
    ($plugin:ty) => {
        $crate::inventory::submit!($crate::plugin::Registration::of::<$plugin>());
    };
}

/// A plugin's entry in the registry, made by [`register!`](crate::register).
#[derive(Debug)]
pub struct Registration {
    pub(crate) kind: &'static str,
    pub(crate) names: &'static [&'static str],
    pub(crate) ignored: &'static [&'static str],
    schema: fn() -> Schema,
    /// The result holds a `Box<Kind>`.
    pub(crate) build: fn(&mut Check<'_>) -> Result<Box<dyn Any>, Invalid>,
}

/// Advice for a `type` that no plugin has. Register it with `inventory::submit!`.
#[derive(Debug)]
pub struct Unavailable {
    /// Given a kind's name and the unknown type, what to tell the user, if anything.
    pub advise: fn(kind: &str, name: &str) -> Option<String>,
}

impl Unavailable {
    /// What to say of someone's own Java class. `stand_ins` tells of built-ins, or is empty.
    pub fn for_java_class(name: &str, stand_ins: &str) -> String {
        let stand_ins = match stand_ins {
            "" => "`flumen components` lists the built-ins".to_owned(),
            some => format!("A built-in may serve: {some}"),
        };
        format!(
            "`{name}` is a Java class, which flumen cannot load. {stand_ins}. To write it as a plugin, see docs/plugins.md"
        )
    }
}

/// The name without its package, if `name` looks like a Java class's.
pub fn java_class(name: &str) -> Option<&str> {
    let class =
        name.rsplit_once('.').map_or(name.strip_suffix("$Builder"), |(_, class)| Some(class))?;
    class.split('$').next().filter(|class| class.starts_with(char::is_uppercase))
}

inventory::collect!(Registration);
inventory::collect!(Unavailable);

/// All plugins, by kind and name.
pub(crate) fn registrations() -> &'static [&'static Registration] {
    static SORTED: LazyLock<Vec<&Registration>> = LazyLock::new(|| {
        const FLOW: [&str; 5] = ["source", "interceptor", "selector", "channel", "sink"];
        let mut all: Vec<_> = inventory::iter::<Registration>.into_iter().collect();
        let place = |kind| FLOW.iter().position(|known| *known == kind).unwrap_or(FLOW.len());
        all.sort_by_key(|plugin| (place(plugin.kind), plugin.kind, plugin.name().to_lowercase()));
        all
    });
    &SORTED
}

impl Registration {
    #[doc(hidden)]
    pub const fn of<P: Plugin>() -> Self {
        Self {
            kind: <P::Kind as Kind>::NAME,
            names: P::NAMES,
            ignored: P::IGNORED,
            schema: schema_of::<P>,
            build: |check| Ok(Box::new(check.build::<P>()?)),
        }
    }

    pub(crate) fn name(&self) -> &'static str {
        self.names.first().copied().unwrap_or_default()
    }

    pub(crate) fn is_called(&self, name: &str) -> bool {
        self.names.iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    pub(crate) fn description(&self) -> String {
        prose((self.schema)().as_value())
    }

    pub(crate) fn settings(&self) -> Vec<Setting> {
        Setting::all_in((self.schema)().as_value())
    }
}

fn schema_of<T: JsonSchema>() -> Schema {
    SchemaSettings::default()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator()
        .into_root_schema_for::<T>()
}

/// A schema's description, with each paragraph on one line.
fn prose(schema: &Value) -> String {
    let paragraphs = schema["description"].as_str().unwrap_or_default().split("\n\n");
    paragraphs.map(|paragraph| paragraph.replace('\n', " ")).collect::<Vec<_>>().join("\n\n")
}

/// One key of a plugin, as its struct declares it.
pub(crate) struct Setting {
    pub key: String,
    pub required: bool,
    pub default: Option<String>,
    pub meaning: String,
}

impl Setting {
    pub fn all_of<T: JsonSchema>() -> Vec<Self> {
        Self::all_in(schema_of::<T>().as_value())
    }

    fn all_in(schema: &Value) -> Vec<Self> {
        let mut settings = Vec::new();
        for (key, field) in schema["properties"].as_object().into_iter().flatten() {
            if key.starts_with('+') {
                settings.extend(Self::all_in(field));
                continue;
            }
            // A struct that has no description of its own is shown as its keys.
            if field["properties"].is_object() && prose(field).is_empty() {
                let below = |inner: Self| Self { key: format!("{key}.{}", inner.key), ..inner };
                settings.extend(Self::all_in(field).into_iter().map(below));
                continue;
            }
            let default = match &field["default"] {
                Value::Null | Value::Object(_) => String::new(),
                Value::String(text) => text.clone(),
                Value::Array(items) => {
                    items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
                }
                other => other.to_string(),
            };
            settings.push(Self {
                key: if field["additionalProperties"].is_object() {
                    format!("{key}.*")
                } else {
                    key.clone()
                },
                required: schema["required"]
                    .as_array()
                    .is_some_and(|keys| keys.iter().any(|required| required == key)),
                default: Some(default).filter(|default| !default.is_empty()),
                meaning: prose(field),
            });
        }
        settings
    }
}
