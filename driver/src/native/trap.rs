//! Turns a trap in compiled code into a message.
//!
//! Nothing can safely resume after one, so the message is made beforehand, and the process ends.

#![expect(unsafe_code, reason = "catches the signals that compiled code raises")]

use std::cell::Cell;

thread_local! {
    /// What to say if this thread traps.
    static LAST_WORDS: Cell<Option<*const str>> = const { Cell::new(None) };
}

pub(super) fn with_last_words<T>(message: &str, work: impl FnOnce() -> T) -> T {
    struct Forget;
    impl Drop for Forget {
        fn drop(&mut self) {
            LAST_WORDS.set(None);
        }
    }
    LAST_WORDS.set(Some(message));
    let _forget = Forget;
    work()
}

/// From now on, a run line that traps names itself on standard error and exits with status 1.
///
/// This replaces the process's handlers of the signals that a trap raises.
pub fn exit_on_trap() {
    #[cfg(unix)]
    for signal in [libc::SIGILL, libc::SIGFPE, libc::SIGSEGV, libc::SIGBUS, libc::SIGTRAP] {
        // SAFETY: a zeroed `sigaction` is valid, and the handler makes only signal-safe calls.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = on_signal as *const () as usize;
            // Rust gives each thread a spare stack, on which an overflow can be reported too.
            action.sa_flags = libc::SA_ONSTACK | libc::SA_RESETHAND;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

/// For a fault outside a run line it returns, and the default action then ends the process.
#[cfg(unix)]
extern "C" fn on_signal(_signal: libc::c_int) {
    if let Some(message) = LAST_WORDS.get() {
        // SAFETY: the message outlives the `with_last_words` that the signal interrupted.
        unsafe {
            libc::write(libc::STDERR_FILENO, message.cast(), (&*message).len());
            libc::_exit(1);
        }
    }
}
