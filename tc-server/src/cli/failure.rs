//! Why a command fails, and its exit code.

/// The exit codes, which scripts rely on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Exit {
    Failed = 1,
    Usage = 2,
    Unreachable = 3,
    Denied = 4,
    NotFound = 5,
    Conflict = 6,
    NeedsAttention = 7,
    Unfinished = 8,
    Declined = 9,
}

/// For `--help`.
pub(super) const EXIT_CODES: &str = "Exit codes:
  0  done                           5  not found
  1  any other failure              6  the state or the difference has changed
  2  wrong argument or setting      7  acted, and it still needs attention
  3  unreachable, or timed out      8  acted, and phase two is not over yet
  4  denied                         9  not confirmed";

pub(super) struct Failure {
    pub exit: Exit,
    pub cause: String,
}

pub(super) type Result<T = ()> = std::result::Result<T, Failure>;

impl Exit {
    pub fn because(self, cause: impl ToString) -> Failure {
        Failure { exit: self, cause: cause.to_string() }
    }
}
