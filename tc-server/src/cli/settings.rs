//! The settings of `tutti serve`. One table gives each its flag, its variable and its key in the file.

use std::{
    fmt,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{Arg, ArgMatches, parser::ValueSource, value_parser};
use toml::{Value, de::DeValue};
use tracing::level_filters::LevelFilter;

use crate::{
    Config,
    access::{text, tokens},
    core::limits::MAX_TIMEOUT_MS,
};

/// Said in place of a value for which [`is_secret`] holds.
pub(super) const IS_A_SECRET: &str = "holds a secret, which is not shown; settings name files that hold them";

#[derive(Debug, PartialEq)]
pub(super) struct Settings {
    pub config: Config,
    pub log: LevelFilter,
    pub json_logs: bool,
}

struct Setting {
    flag: &'static str,
    variable: &'static str,
    value_name: &'static str,
    help: &'static str,
    set: fn(&mut Settings, &str) -> Result<(), String>,
    /// None if it is not set.
    get: fn(&Settings) -> Option<Value>,
}

const SETTINGS: &[Setting] = &[
    Setting {
        flag: "listen",
        variable: "TUTTI_LISTEN",
        value_name: "ADDRESS",
        help: "The address and port to listen on; beyond loopback it needs credentials",
        set: |s, text| address(text).map(|address| s.config.listen = address),
        get: |s| Some(s.config.listen.to_string().into()),
    },
    Setting {
        flag: "advertise",
        variable: "TUTTI_ADVERTISE",
        value_name: "HOST",
        help: "The host or host:port that XIDs begin with, if not the listening address",
        set: |s, text| {
            s.config.advertise = Some(text.trim().into());
            Ok(())
        },
        get: |s| s.config.advertise.clone().map(Value::from),
    },
    Setting {
        flag: "data-dir",
        variable: "TUTTI_DATA_DIR",
        value_name: "FOLDER",
        help: "Where transactions, locks and outcomes are stored",
        set: |s, text| path(text).map(|path| s.config.data_dir = path),
        get: |s| Some(spell_path(&s.config.data_dir)),
    },
    Setting {
        flag: "tokens",
        variable: "TUTTI_TOKENS",
        value_name: "FILE",
        help: "The tokens that callers must show; see `tutti token`",
        set: |s, text| path(text).map(|path| s.config.access.tokens = Some(path)),
        get: |s| s.config.access.tokens.as_deref().map(spell_path),
    },
    Setting {
        flag: "tls-cert",
        variable: "TUTTI_TLS_CERT",
        value_name: "FILE",
        help: "The coordinator's certificate chain, in PEM form",
        set: |s, text| path(text).map(|path| s.config.access.tls_cert = Some(path)),
        get: |s| s.config.access.tls_cert.as_deref().map(spell_path),
    },
    Setting {
        flag: "tls-key",
        variable: "TUTTI_TLS_KEY",
        value_name: "FILE",
        help: "That certificate's private key",
        set: |s, text| path(text).map(|path| s.config.access.tls_key = Some(path)),
        get: |s| s.config.access.tls_key.as_deref().map(spell_path),
    },
    Setting {
        flag: "tls-client-ca",
        variable: "TUTTI_TLS_CLIENT_CA",
        value_name: "FILE",
        help: "The authorities of the certificates that callers must show",
        set: |s, text| path(text).map(|path| s.config.access.tls_client_ca = Some(path)),
        get: |s| s.config.access.tls_client_ca.as_deref().map(spell_path),
    },
    Setting {
        flag: "allow-cleartext-tokens",
        variable: "TUTTI_ALLOW_CLEARTEXT_TOKENS",
        value_name: "BOOL",
        help: "Take tokens without TLS beyond loopback",
        set: |s, text| boolean(text).map(|allow| s.config.access.allow_cleartext_tokens = allow),
        get: |s| Some(s.config.access.allow_cleartext_tokens.into()),
    },
    Setting {
        flag: "default-timeout",
        variable: "TUTTI_DEFAULT_TIMEOUT",
        value_name: "DURATION",
        help: "The time-out of a transaction that names none",
        set: |s, text| {
            duration(text).map(|time| s.config.limits.default_timeout_ms = time.as_millis() as u64)
        },
        get: |s| Some(spell(Duration::from_millis(s.config.limits.default_timeout_ms))),
    },
    Setting {
        flag: "outcome-retention",
        variable: "TUTTI_OUTCOME_RETENTION",
        value_name: "DURATION",
        help: "How long a settled transaction's outcome can be asked for",
        set: |s, text| duration(text).map(|time| s.config.outcome_retention = time),
        get: |s| Some(spell(s.config.outcome_retention)),
    },
    Setting {
        flag: "max-transactions",
        variable: "TUTTI_MAX_TRANSACTIONS",
        value_name: "COUNT",
        help: "The most transactions that may be open",
        set: |s, text| count(text).map(|count| s.config.limits.max_transactions = count),
        get: |s| Some((s.config.limits.max_transactions as i64).into()),
    },
    Setting {
        flag: "max-locks",
        variable: "TUTTI_MAX_LOCKS",
        value_name: "COUNT",
        help: "The most global locks that may exist",
        set: |s, text| count(text).map(|count| s.config.limits.max_locks = count),
        get: |s| Some((s.config.limits.max_locks as i64).into()),
    },
    Setting {
        flag: "max-lock-bytes",
        variable: "TUTTI_MAX_LOCK_BYTES",
        value_name: "SIZE",
        help: "The most memory that branches and their locks may take",
        set: |s, text| size(text).map(|size| s.config.limits.max_lock_bytes = size),
        get: |s| Some((s.config.limits.max_lock_bytes as i64).into()),
    },
    Setting {
        flag: "max-branches",
        variable: "TUTTI_MAX_BRANCHES",
        value_name: "COUNT",
        help: "The most branches that one transaction may have",
        set: |s, text| count(text).map(|count| s.config.limits.max_branches = count),
        get: |s| Some((s.config.limits.max_branches as i64).into()),
    },
    Setting {
        flag: "max-waiters",
        variable: "TUTTI_MAX_WAITERS",
        value_name: "COUNT",
        help: "The most requests that may wait for locks",
        set: |s, text| count(text).map(|count| s.config.limits.max_waiters = count),
        get: |s| Some((s.config.limits.max_waiters as i64).into()),
    },
    Setting {
        flag: "max-connections",
        variable: "TUTTI_MAX_CONNECTIONS",
        value_name: "COUNT",
        help: "The most clients that may be connected",
        set: |s, text| count(text).map(|count| s.config.max_connections = count),
        get: |s| Some((s.config.max_connections as i64).into()),
    },
    Setting {
        flag: "webhook",
        variable: "TUTTI_WEBHOOK",
        value_name: "URL",
        help: "Where to post each transaction that needs attention",
        set: |s, text| {
            let expected = |_| "an http:// or https:// URL with no user name or password".into();
            text.parse().map(|webhook| s.config.webhook = Some(webhook)).map_err(expected)
        },
        get: |s| s.config.webhook.as_ref().map(|webhook| format!("{webhook:?}").into()),
    },
    Setting {
        flag: "log",
        variable: "TUTTI_LOG",
        value_name: "LEVEL",
        help: "What goes to standard error: off, error, warn, info, debug or trace",
        set: |s, text| level(text).map(|level| s.log = level),
        get: |s| Some(s.log.to_string().into()),
    },
    Setting {
        flag: "log-format",
        variable: "TUTTI_LOG_FORMAT",
        value_name: "FORMAT",
        help: "text, or json for one object a line",
        set: |s, text| {
            let position = ["text", "json"].iter().position(|word| text.trim().eq_ignore_ascii_case(word));
            position.map(|at| s.json_logs = at == 1).ok_or_else(|| "text or json".into())
        },
        get: |s| Some(if s.json_logs { "json" } else { "text" }.into()),
    },
];

impl Setting {
    fn key(&self) -> String {
        self.flag.replace('-', "_")
    }

    fn apply(&self, settings: &mut Settings, text: &str, source: &str) -> Result<(), String> {
        if self.value_name == "URL" {
            // Its path may be a secret, and belongs here.
            return (self.set)(settings, text).map_err(|expected| format!("{source} is not {expected}"));
        }
        if is_secret(text) {
            return Err(format!("{source} {IS_A_SECRET}"));
        }
        (self.set)(settings, text).map_err(|expected| format!("{source}: {text:?} is not {expected}"))
    }
}

pub(super) fn args() -> impl Iterator<Item = Arg> {
    let file = Arg::new("config").long("config").env("TUTTI_CONFIG").hide_env_values(true).value_name("FILE");
    let file = file.value_parser(value_parser!(PathBuf)).help("A TOML file of settings");
    let defaults = Settings::default();
    std::iter::once(file).chain(SETTINGS.iter().map(move |setting| {
        let help = match (setting.get)(&defaults) {
            Some(value) => format!("{} [default: {}]", setting.help, text_of(&value)),
            None => setting.help.into(),
        };
        Arg::new(setting.flag)
            .long(setting.flag)
            .env(setting.variable)
            .hide_env_values(true)
            .value_name(setting.value_name)
            .help(help)
    }))
}

impl Default for Settings {
    fn default() -> Self {
        Self { config: Config::new("tutti-data"), log: LevelFilter::INFO, json_logs: false }
    }
}

impl Settings {
    pub fn read(matches: &ArgMatches) -> Result<Self, String> {
        let mut settings = Self::default();
        if let Some(path) = matches.get_one::<PathBuf>("config") {
            if is_secret(&path.to_string_lossy()) {
                return Err(format!("--config {IS_A_SECRET}"));
            }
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
        let file = text::read(path)?;
        // What a failed template or copy leaves. The defaults would start on another store.
        if file.trim().is_empty() {
            return Err("it is empty; to take the defaults, name no file".into());
        }
        // The same file must mean the same store and credentials, wherever the command is run from.
        let beside = path.parent().unwrap_or(path);
        self.config.data_dir = beside.join(&self.config.data_dir);
        let mut seen = Vec::new();
        for (key, value) in &text::parse_toml(&file)? {
            let wrong = |problem: String| text::at(&file, key.span(), &problem);
            let (key, value) = (key.get_ref(), value.get_ref());
            if is_secret(key) {
                return Err(wrong(format!("a key {IS_A_SECRET}")));
            }
            let flag = key.to_lowercase().replace('_', "-");
            let Some(setting) = SETTINGS.iter().find(|setting| setting.flag == flag) else {
                let keys: Vec<_> = SETTINGS.iter().map(Setting::key).collect();
                return Err(wrong(format!("unknown key {key:?}; the keys are {}", keys.join(", "))));
            };
            if seen.contains(&flag) {
                return Err(wrong(format!("{} is set twice, in different spellings", setting.key())));
            }
            let text = match value {
                DeValue::String(text) => text.to_string(),
                DeValue::Integer(number) => number.to_string(),
                DeValue::Boolean(truth) if setting.value_name == "BOOL" => truth.to_string(),
                _ => {
                    return Err(wrong(format!(
                        "{key}: expected a string or an integer, found {}",
                        value.type_str()
                    )));
                }
            };
            setting.apply(self, &text, key).map_err(wrong)?;
            if let "FILE" | "FOLDER" = setting.value_name {
                setting.apply(self, &beside.join(text).to_string_lossy(), key)?;
            }
            seen.push(flag);
        }
        Ok(())
    }
}

/// As a configuration file.
impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut set = SETTINGS.iter().filter_map(|setting| Some((setting.key(), (setting.get)(self)?)));
        set.try_for_each(|(key, value)| writeln!(f, "{key} = {value}"))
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

fn spell_path(path: &Path) -> Value {
    path.display().to_string().into()
}

/// Whether a value is a token, a key or a URL's password, put where something else belongs.
pub(super) fn is_secret(text: &str) -> bool {
    tokens::is_in(text) || text.contains("-----BEGIN") || (text.contains("://") && text.contains('@'))
}

pub(super) fn path(text: &str) -> Result<PathBuf, String> {
    if text.trim().is_empty() || text.starts_with('~') {
        return Err("a path (which is not empty, and has no ~ for the home folder)".into());
    }
    Ok(text.into())
}

fn boolean(text: &str) -> Result<bool, String> {
    text.trim().to_lowercase().parse().map_err(|_| "true or false".into())
}

fn size(text: &str) -> Result<usize, String> {
    let text = text.trim().to_lowercase();
    let units = [("kib", 10), ("mib", 20), ("gib", 30)];
    let split = units.iter().find_map(|&(unit, shift)| Some((text.strip_suffix(unit)?, shift)));
    let (digits, shift) = split.unwrap_or((&text, 0));
    let bytes = digits.trim().parse::<i64>().ok().and_then(|number| number.checked_mul(1 << shift));
    bytes
        .and_then(|bytes| usize::try_from(bytes).ok().filter(|&bytes| bytes > 0))
        .ok_or_else(|| "a whole number of bytes, KiB, MiB or GiB, such as \"2GiB\"".into())
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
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
    word.and_then(|word| word.parse().ok())
        .ok_or_else(|| "one of off, error, warn, info, debug and trace".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(file: &str, flags: &[&str]) -> Result<Settings, String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("tutti.toml");
        std::fs::write(&path, file).unwrap();
        let words = ["serve", "--config", path.to_str().unwrap()];
        let command = clap::Command::new("serve").args(args().map(|arg| arg.env(None)));
        Settings::read(&command.get_matches_from(words.iter().chain(flags)))
    }

    #[test]
    fn a_flag_overrides_a_file_however_it_was_saved() {
        let file = "\u{feff}Listen = 'localhost:1'\r\nDEFAULT-TIMEOUT = '10M'\r\nmax_locks = 5\r\nmax_lock_bytes = '3 GiB'\r\nmax_waiters = 1_000\r\ndata_dir = 'd'\r\n";
        let config = read(file, &["--max-locks", "7"]).unwrap().config;
        assert_eq!(config.listen.to_string(), "127.0.0.1:1");
        assert_eq!((config.limits.default_timeout_ms, config.limits.max_locks), (600_000, 7));
        assert_eq!((config.limits.max_lock_bytes, config.limits.max_waiters), (3 << 30, 1000));
        assert!(config.data_dir.is_absolute() && config.data_dir.ends_with("d"));
    }

    #[test]
    fn a_wrong_setting_is_named() {
        for (file, flags, cause) in [
            ("lisen = 1", &[][..], "tutti.toml: line 1: unknown key \"lisen\""),
            ("default_timeout = 30", &[], "default_timeout: \"30\" is not a duration with its unit"),
            ("log = 'info'\nLOG = 'off'", &[], "log is set twice"),
            ("data_dir = true", &[], "found boolean"),
            ("\nlog = info", &[], "line 2"),
            ("\nlog =\u{a0}'info'", &[], "has a no-break space"),
            ("log = “info”", &[], "or curly quotes"),
            ("#", &["--max-locks", "0"], "--max-locks: \"0\" is not a whole number"),
            ("max_lock_bytes = '2GB'", &[], "is not a whole number of bytes"),
            ("allow_cleartext_tokens = 'no'", &[], "is not true or false"),
            ("tls_cert = 'c.pem'", &[], "TLS needs both"),
            ("#", &["--listen", "0.0.0.0:7091"], "refusing to listen on 0.0.0.0:7091"),
        ] {
            let error = read(file, flags).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
