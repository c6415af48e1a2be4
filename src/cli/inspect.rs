//! `inspect` and `session`.

use clap::ValueEnum;

use super::Shell;
use super::args::View;
use super::args::talk::Session;
use super::console::Exit;
use crate::api::event::ReadEvents;
use crate::api::output::{DEFAULT_LINES, GetArtifacts, GetFiles, Selection};
use crate::api::recipes::Whereabouts;
use crate::api::run::{GetStatus, GetSteps};
use crate::api::session::{
    AdoptSession, EndSession, GetSession, IdleSession, ListSessions, StartSession,
};
use crate::api::talk::{
    GetCommunication, GetMailbox, GetMessages, GetPreviews, GetRoom, GetRoster, Latest,
};
use crate::core::address::Address;
use crate::error::{Code, Error};

fn views_of(address: &Address) -> &'static [View] {
    use View::*;
    match address {
        Address::Run(_) => &[
            Status,
            Steps,
            Tail,
            Artifacts,
            Files,
            Events,
            Messages,
            Previews,
            Mailbox,
            Communication,
            Roster,
            Contacts,
        ],
        Address::Branch { .. } => &[Status, Mailbox, Messages, Previews, Communication, Events],
        Address::Room(_) => &[Status, Messages, Previews, Roster, Contacts, Events],
        Address::Coordinator | Address::Session(_) => {
            &[Status, Runs, Mailbox, Messages, Previews, Events]
        }
    }
}

impl Shell {
    pub(super) fn inspect(&mut self, target: String, view: View, lines: Option<usize>) -> Exit {
        let address: Address = target.parse()?;
        if !views_of(&address).contains(&view) {
            let name = |view: &View| {
                view.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default()
            };
            let known: Vec<_> = views_of(&address).iter().map(name).collect();
            return Err(Error::new(
                Code::InvalidRequest,
                format!("`{address}` has no view `{}`", name(&view)),
            )
            .hint(format!("it has: {}", known.join(", ")))
            .into());
        }
        let latest = Latest { target: target.clone(), lines };
        match (view, address) {
            (View::Status | View::Runs, Address::Session(id)) if id != "all" => {
                self.show(&GetSession { id: Some(id) })
            }
            (View::Status, Address::Run(run)) => self.show(&GetStatus { run }),
            (View::Status, Address::Room(_)) => self.show(&GetRoom { target }),
            (View::Status, Address::Branch { .. }) | (View::Mailbox, _) => {
                self.show(&GetMailbox(latest))
            }
            (View::Status | View::Runs, _) => self.show(&GetSession { id: None }),
            (View::Steps, _) => self.show(&GetSteps { run: target }),
            (View::Tail, _) => self.tail(Selection { run: target, lines, ..Selection::default() }),
            (View::Artifacts, _) => self.show(&GetArtifacts { run: target }),
            (View::Files, _) => self.show(&GetFiles { run: target, lines }),
            (View::Events, _) => {
                let last = Some(lines.unwrap_or(DEFAULT_LINES));
                self.show(&ReadEvents { target: Some(target), last, ..ReadEvents::default() })
            }
            (View::Messages, _) => self.show(&GetMessages(latest)),
            (View::Previews, _) => self.show(&GetPreviews(latest)),
            (View::Communication, _) => self.show(&GetCommunication { target }),
            (View::Roster, _) => self.show(&GetRoster { target }),
            (View::Contacts, _) => {
                let roster = self.client.call(&GetRoster { target })?;
                self.console.show(&roster.contacts(None)).map(|()| 0)
            }
        }
    }

    pub(super) fn session(&mut self, command: Session) -> Exit {
        let cwd = || Whereabouts::of_this_process().map(|here| here.cwd);
        let bare = |id: String| id.strip_prefix("session:").map_or(id.clone(), str::to_owned);
        match command {
            Session::Start { id, purpose, host_pid } => {
                self.show(&StartSession { id: bare(id), cwd: cwd()?, purpose, host_pid })
            }
            Session::Idle { id } => self.show(&IdleSession { id: bare(id) }),
            Session::End { id } => {
                let teardown = self.client.call(&EndSession { id: bare(id) })?;
                if teardown.failed > 0 {
                    self.console.warn("some processes could not be ended");
                }
                self.console.show(&teardown).map(|()| 0)
            }
            Session::Adopt { from, force } => {
                self.show(&AdoptSession { from: bare(from), cwd: cwd()?, force })
            }
            Session::Ls => self.show(&ListSessions {}),
        }
    }
}
