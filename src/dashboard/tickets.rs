//! A ticket signs one browser in, once, so that no link holds the token.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const LIFETIME: Duration = Duration::from_secs(300);
const MOST: usize = 64;

/// Oldest first: the hash of each ticket, when it was issued, and the token that it stands for.
#[derive(Default)]
pub struct Tickets(VecDeque<(blake3::Hash, Instant, String)>);

impl Tickets {
    pub fn issue(&mut self, token: &str, now: Instant) -> String {
        let ticket = uuid::Uuid::new_v4().simple().to_string();
        if self.0.len() == MOST {
            self.0.pop_front();
        }
        self.0.push_back((blake3::hash(ticket.as_bytes()), now, token.to_owned()));
        ticket
    }

    pub fn redeem(&mut self, ticket: &str, now: Instant) -> Option<String> {
        self.0.retain(|(_, issued, _)| now - *issued < LIFETIME);
        let hash = blake3::hash(ticket.as_bytes());
        let at = self.0.iter().position(|(known, ..)| *known == hash)?;
        self.0.remove(at).map(|(.., token)| token)
    }
}

#[test]
fn a_ticket_works_once_and_for_five_minutes() {
    let (mut tickets, now) = (Tickets::default(), Instant::now());
    let [first, second] = [(); 2].map(|()| tickets.issue("token", now));
    assert_eq!(tickets.redeem(&first, now + LIFETIME / 2).as_deref(), Some("token"));
    assert_eq!(tickets.redeem(&first, now + LIFETIME / 2), None);
    assert_eq!(tickets.redeem(&second, now + LIFETIME), None);
}
