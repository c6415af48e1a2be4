use std::process::ExitCode;

use actorctl::home::Home;
use actorctl::role::Role;
use actorctl::{cli, daemon, keeper};

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().collect();
    let Some((role, home)) = Role::from_args(&args) else { return cli::main(args) };
    let Ok(home) = Home::at(home) else { return ExitCode::FAILURE };
    let installed = args[0].clone().into();
    let served = match role {
        Role::Daemon => daemon::serve(home, installed).map(|farewell| farewell as u8),
        Role::Warden => daemon::warden::serve(&home, &installed).map(|()| 0),
        Role::Keeper => keeper::serve(home).map(|()| 0),
    };
    served.map_or(ExitCode::FAILURE, ExitCode::from)
}
