//! The settings of `tutti serve`. One table gives each its flag, its variable and its key in the file.

use std::{
    fmt, fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{Arg, ArgMatches, parser::ValueSource, value_parser};
use toml::Value;
use tracing::level_filters::LevelFilter;

use crate::{Config, core::limits::MAX_TIMEOUT_MS};

#[derive(Debug, PartialEq)]
pub(super) struct Settings {
    pub config: Config,
    pub log: LevelFilter,
}

struct Setting {
    flag: &'static str,
    variable: &'static str,
    value_name: &'static str,
    help: &'static str,
    set: fn(&mut Settings, &str) -> Result<(), String>,
    get: fn(&Settings) -> Value,
}

const SETTINGS: &[Setting] = &[
    Setting {
        flag: "listen",
        variable: "TUTTI_LISTEN",
        value_name: "ADDRESS",
        help: "The loopback address and port to listen on",
        set: |s, text| address(text).map(|address| s.config.listen = address),
        get: |s| s.config.listen.to_string().into(),
    },
    Setting {
        flag: "data-dir",
        variable: "TUTTI_DATA_DIR",
        value_name: "FOLDER",
        help: "Where transactions, locks and outcomes are stored",
        set: |s, text| folder(text).map(|path| s.config.data_dir = path),
        get: |s| s.config.data_dir.display().to_string().into(),
    },
    Setting {
        flag: "default-timeout",
        variable: "TUTTI_DEFAULT_TIMEOUT",
        value_name: "DURATION",
        help: "The time-out of a transaction that names none",
        set: |s, text| {
            duration(text).map(|time| s.config.limits.default_timeout_ms = time.as_millis() as u64)
        },
        get: |s| spell(Duration::from_millis(s.config.limits.default_timeout_ms)),
    },
    Setting {
        flag: "outcome-retention",
        variable: "TUTTI_OUTCOME_RETENTION",
        value_name: "DURATION",
        help: "How long a settled transaction's outcome can be asked for",
        set: |s, text| duration(text).map(|time| s.config.outcome_retention = time),
        get: |s| spell(s.config.outcome_retention),
    },
    Setting {
        flag: "max-transactions",
        variable: "TUTTI_MAX_TRANSACTIONS",
        value_name: "COUNT",
        help: "The most transactions that may be open",
        set: |s, text| count(text).map(|count| s.config.limits.max_transactions = count),
        get: |s| (s.config.limits.max_transactions as i64).into(),
    },
    Setting {
        flag: "max-locks",
        variable: "TUTTI_MAX_LOCKS",
        value_name: "COUNT",
        help: "The most global locks that may exist",
        set: |s, text| count(text).map(|count| s.config.limits.max_locks = count),
        get: |s| (s.config.limits.max_locks as i64).into(),
    },
    Setting {
        flag: "log",
        variable: "TUTTI_LOG",
        value_name: "LEVEL",
        help: "What goes to standard error: off, error, warn, info or debug",
        set: |s, text| level(text).map(|level| s.log = level),
        get: |s| s.log.to_string().into(),
    },
];

impl Setting {
    fn key(&self) -> String {
        self.flag.replace('-', "_")
    }

    fn apply(&self, settings: &mut Settings, text: &str, source: &str) -> Result<(), String> {
        (self.set)(settings, text).map_err(|expected| format!("{source}: {text:?} is not {expected}"))
    }
}

pub(super) fn args() -> impl Iterator<Item = Arg> {
    let file = Arg::new("config").long("config").env("TUTTI_CONFIG").value_name("FILE");
    let file = file.value_parser(value_parser!(PathBuf)).help("A TOML file of settings");
    let defaults = Settings::default();
    std::iter::once(file).chain(SETTINGS.iter().map(move |setting| {
        let help = format!("{} [default: {}]", setting.help, text_of(&(setting.get)(&defaults)));
        Arg::new(setting.flag)
            .long(setting.flag)
            .env(setting.variable)
            .value_name(setting.value_name)
            .help(help)
    }))
}

impl Default for Settings {
    fn default() -> Self {
        Self { config: Config::new("tutti-data"), log: LevelFilter::INFO }
    }
}

impl Settings {
    pub fn read(matches: &ArgMatches) -> Result<Self, String> {
        let mut settings = Self::default();
        if let Some(path) = matches.get_one::<PathBuf>("config") {
            settings.read_file(path).map_err(|problem| format!("{}: {problem}", path.display()))?;
        }
        for setting in SETTINGS {
            let Some(text) = matches.get_one::<String>(setting.flag) else { continue };
            let source = match matches.value_source(setting.flag) {
                Some(ValueSource::EnvVariable) => setting.variable.into(),
                _ => format!("--{}", setting.flag),
            };
            setting.apply(&mut settings, text, &source)?;
        }
        settings.config.check().map_err(|error| error.to_string())?;
        Ok(settings)
    }

    fn read_file(&mut self, path: &Path) -> Result<(), String> {
        let text = fs::read_to_string(path).map_err(|error| format!("cannot read it: {error}"))?;
        let table: toml::Table = text.parse().map_err(|error: toml::de::Error| error.to_string())?;
        let mut seen = Vec::new();
        for (key, value) in &table {
            let flag = key.to_lowercase().replace('_', "-");
            let Some(setting) = SETTINGS.iter().find(|setting| setting.flag == flag) else {
                let keys: Vec<_> = SETTINGS.iter().map(Setting::key).collect();
                return Err(format!("unknown key {key:?}; the keys are {}", keys.join(", ")));
            };
            if seen.contains(&flag) {
                return Err(format!("{} is set twice, in different spellings", setting.key()));
            }
            if !matches!(value, Value::String(_) | Value::Integer(_)) {
                return Err(format!("{key}: expected a string or an integer, found {}", value.type_str()));
            }
            setting.apply(self, &text_of(value), key)?;
            // The same file must mean the same store, wherever the command is run from.
            if let ("data-dir", Some(beside)) = (setting.flag, path.parent()) {
                self.config.data_dir = beside.join(&self.config.data_dir);
            }
            seen.push(flag);
        }
        Ok(())
    }
}

/// As a configuration file.
impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        SETTINGS.iter().try_for_each(|setting| writeln!(f, "{} = {}", setting.key(), (setting.get)(self)))
    }
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn spell(time: Duration) -> Value {
    humantime::format_duration(time).to_string().into()
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let numeric = text.trim().to_lowercase().replace("localhost:", "127.0.0.1:");
    numeric.parse().map_err(|_| "an address and a port, such as 127.0.0.1:7091".into())
}

fn folder(text: &str) -> Result<PathBuf, String> {
    if text.trim().is_empty() || text.starts_with('~') {
        return Err("a folder's path (which is not empty, and has no ~ for the home folder)".into());
    }
    Ok(text.into())
}

fn duration(text: &str) -> Result<Duration, String> {
    // Lower case, because "10M" would be ten months.
    let time = humantime::parse_duration(&text.trim().to_lowercase()).ok();
    time.filter(|time| (1..=u128::from(MAX_TIMEOUT_MS)).contains(&time.as_millis()))
        .ok_or_else(|| "a duration with its unit, from 1ms to 7days, such as \"30s\" or \"10m\"".into())
}

fn count(text: &str) -> Result<usize, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=1_000_000_000).contains(count));
    count.ok_or_else(|| "a whole number from 1 to 1000000000".into())
}

fn level(text: &str) -> Result<LevelFilter, String> {
    let word = Some(text.trim()).filter(|word| word.starts_with(char::is_alphabetic));
    word.and_then(|word| word.parse().ok()).ok_or_else(|| "one of off, error, warn, info and debug".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(file: &str, flags: &[&str]) -> Result<Settings, String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("tutti.toml");
        fs::write(&path, file).unwrap();
        let words = ["serve", "--config", path.to_str().unwrap()];
        let command = clap::Command::new("serve").args(args().map(|arg| arg.env(None)));
        Settings::read(&command.get_matches_from(words.iter().chain(flags)))
    }

    #[test]
    fn a_flag_overrides_a_file_however_it_was_saved() {
        let file = "\u{feff}Listen = 'localhost:1'\r\nDEFAULT-TIMEOUT = '10M'\r\nmax_locks = 5\r\ndata_dir = 'd'\r\n";
        let config = read(file, &["--max-locks", "7"]).unwrap().config;
        assert_eq!(config.listen.to_string(), "127.0.0.1:1");
        assert_eq!((config.limits.default_timeout_ms, config.limits.max_locks), (600_000, 7));
        assert!(config.data_dir.is_absolute() && config.data_dir.ends_with("d"));
    }

    #[test]
    fn a_wrong_setting_is_named() {
        for (file, flags, cause) in [
            ("lisen = 1", &[][..], "tutti.toml: unknown key \"lisen\""),
            ("default_timeout = 30", &[], "default_timeout: \"30\" is not a duration with its unit"),
            ("log = 'info'\nLOG = 'off'", &[], "log is set twice"),
            ("data_dir = true", &[], "found boolean"),
            ("\nlog = info", &[], "line 2"),
            ("", &["--max-locks", "0"], "--max-locks: \"0\" is not a whole number"),
            ("", &["--listen", "0.0.0.0:7091"], "refusing to listen on 0.0.0.0:7091"),
        ] {
            let error = read(file, flags).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
