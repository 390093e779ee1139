//! The flags as they are typed. Values are only read once all three sources are known.

use std::sync::LazyLock;

use clap::builder::{PossibleValue, TypedValueParser};
use clap::{
    Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, builder::StringValueParser,
    parser::ValueSource,
};
use landfall_core::{
    Secret,
    settings::{Headers, Settings, holds},
};

const STRAY: &str = "stray";

/// What there is to know about one flag.
#[derive(Debug)]
pub struct Flag {
    pub name: String,
    pub help: String,
    /// Its choices, or a word for its kind of value.
    pub value: String,
    pub default: Option<String>,
    pub is_secret: bool,
    pub is_number: bool,
    pub is_list: bool,
}

pub fn flags() -> impl Iterator<Item = &'static Flag> {
    static FLAGS: LazyLock<Vec<Flag>> = LazyLock::new(|| {
        Settings::augment_args(Command::new("server"))
            .get_arguments()
            .map(Flag::new)
            .collect()
    });
    FLAGS.iter()
}

pub fn flag(name: &str) -> Option<&'static Flag> {
    flags().find(|flag| flag.name == name)
}

impl Flag {
    fn new(arg: &Arg) -> Self {
        let value_name = arg.get_value_names().unwrap_or_default().join("");
        let choices: Vec<_> = arg
            .get_possible_values()
            .iter()
            .map(|choice| choice.get_name().to_owned())
            .collect();
        let default = if arg.is_hide_default_value_set() {
            None
        } else {
            arg.get_default_values().first()
        };
        Self {
            name: arg.get_long().unwrap_or_default().to_owned(),
            help: arg.get_help().map(ToString::to_string).unwrap_or_default(),
            default: default.map(|value| value.to_string_lossy().into_owned()),
            is_secret: holds::<Secret>(arg) || holds::<Headers>(arg),
            is_number: value_name == "N",
            is_list: value_name == "LIST" || arg.get_value_delimiter().is_some(),
            value: if choices.is_empty() {
                value_name
            } else {
                choices.join(", ")
            },
        }
    }
}

/// The flags of `landfall server`, unchecked.
#[derive(Debug, Clone, Default)]
pub struct ServerArgs {
    /// Each flag's name and its values, in the order given.
    pub(super) values: Vec<(String, Vec<String>)>,
    /// Words that belong to no flag.
    pub stray: Vec<String>,
}

/// Takes any text, and still offers a flag's choices to help and completion.
#[derive(Clone)]
struct Unchecked(Vec<PossibleValue>);

impl TypedValueParser for Unchecked {
    type Value = String;

    fn parse_ref(
        &self,
        command: &Command,
        arg: Option<&Arg>,
        value: &std::ffi::OsStr,
    ) -> Result<String, clap::Error> {
        StringValueParser::new().parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.0.iter().cloned()))
    }
}

impl Args for ServerArgs {
    fn augment_args(command: Command) -> Command {
        let typed = Settings::augment_args(Command::new("server"));
        let unchecked = typed.get_arguments().map(|arg| {
            let unchecked = arg
                .clone()
                .value_parser(Unchecked(arg.get_possible_values()))
                .action(ArgAction::Append);
            unchecked
                .env(None)
                .value_delimiter(None)
                .allow_hyphen_values(!holds::<bool>(arg))
                .display_order(None)
        });
        command.args(unchecked).arg(Arg::new(STRAY).action(ArgAction::Append).hide(true)).after_help(
            "Each flag is also a variable (--gh-user is ATLANTIS_GH_USER) and a key of the --config file. \
             A flag outranks a variable, which outranks the file.",
        )
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for ServerArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let typed = |id: &str| {
            if matches.value_source(id)? != ValueSource::CommandLine {
                return None;
            }
            Some(matches.get_many(id)?.cloned().collect())
        };
        let values = flags()
            .filter_map(|flag| Some((flag.name.clone(), typed(&flag.name.replace('-', "_"))?)));
        Ok(Self {
            values: values.collect(),
            stray: typed(STRAY).unwrap_or_default(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|args| *self = args)
    }
}
