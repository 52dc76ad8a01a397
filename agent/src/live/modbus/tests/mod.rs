mod maps;
mod schedules;
mod settings;
