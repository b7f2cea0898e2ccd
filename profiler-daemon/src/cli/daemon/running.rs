//! All that the daemon runs, and taking it from one set of settings to the next.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use axum::Router;
use inflight_proto::v1::CaptureRequest;
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinSet, spawn_blocking};

use super::GRACE;
use super::settings::{Measure, Settings};
use crate::aggregate::Pods;
use crate::api::{self, Current, Served, tcp};
use crate::cli::sampling;
use crate::export::{Destination, Exporter, Progress};
use crate::pipeline::{Config, Loaded, Pipeline};
use crate::store::{Directory, Markers};
use crate::{lock, memory_limit};

/// Dropping a `JoinSet` ends its task.
struct Export {
    destination: Destination,
    progress: Progress,
    last_round: oneshot::Sender<()>,
    task: JoinSet<()>,
}

pub struct Running {
    settings: Settings,
    folder: PathBuf,
    pub pipeline: Pipeline,
    others: Vec<(Measure, Pipeline)>,
    pods: Arc<Pods>,
    pod_watch: JoinSet<()>,
    rules: Arc<Mutex<tcp::Rules>>,
    listening: JoinSet<()>,
    exports: Vec<Export>,
    current: watch::Sender<Current>,
    pub routes: Router,
}

fn spawn(task: impl Future<Output = ()> + Send + 'static) -> JoinSet<()> {
    JoinSet::from_iter([task])
}

fn config(measure: &Measure, pods: &Arc<Pods>) -> Result<Config> {
    let Measure { event, skips_stacks, sampling, retention, is_exported, cpu_limit } =
        measure.clone();
    let request =
        sampling.complete(CaptureRequest { event, skips_stacks, ..CaptureRequest::default() });
    let config = Config::new(&request, None, sampling.debug_sources())?;
    Ok(Config { retention: Some(retention), is_exported, cpu_limit, pods: pods.clone(), ..config })
}

async fn load(measure: &Measure, pods: &Arc<Pods>) -> Result<Loaded> {
    let config = config(measure, pods)?;
    spawn_blocking(|| Loaded::new(config)).await?
}

/// Any text can be an event's name, and few can be a folder's.
fn directory_of(event: &str, folder: &Path) -> Result<Directory> {
    Directory::open(
        &folder.join(format!("event-{:016x}", xxhash_rust::xxh3::xxh3_64(event.as_bytes()))),
    )
}

/// As far as that can be done without privileges.
pub fn check(settings: &Settings) -> Result<tcp::Rules> {
    for measure in settings.others.iter().chain([&settings.cpu]) {
        config(measure, &Arc::default())?;
    }
    settings.exports.iter().try_for_each(|it| it.connect().map(drop))?;
    tcp::Rules::read(&settings.listen)
}

async fn bind(settings: &Settings) -> Result<Option<TcpListener>> {
    let Some(address) = settings.listen.address else { return Ok(None) };
    tcp::bind(address).await.map(Some)
}

impl Running {
    pub async fn start(settings: Settings, is_serving: watch::Receiver<()>) -> Result<Self> {
        let (rules, listener, pods) =
            (check(&settings)?, bind(&settings).await?, Arc::<Pods>::default());
        let directory = Directory::open(&settings.data_dir)?;
        let folder = directory.path().to_owned();
        sampling::prepare_process()?;
        memory_limit::set(settings.memory_limit);
        let pod_watch = spawn(settings.kubernetes.clone().follow(pods.clone()));
        let pipeline = Loaded::new(config(&settings.cpu, &pods)?)?.start(Some(directory), false)?;
        sampling::warn_of_file_access();
        let current = watch::Sender::new(Current { pods: pods.clone(), ..Current::default() });
        let served = Served {
            pipeline: pipeline.handle.clone(),
            markers: Markers::in_folder(&folder),
            current: current.subscribe(),
            is_serving,
        };
        let (rules, routes) = (Arc::new(Mutex::new(rules)), api::routes(served)?);
        let mut running = Self {
            settings,
            folder,
            pipeline,
            others: Vec::new(),
            pods,
            pod_watch,
            rules,
            listening: JoinSet::new(),
            exports: Vec::new(),
            current,
            routes,
        };
        for measure in running.settings.others.clone() {
            let directory = directory_of(&measure.event, &running.folder)?;
            let pipeline = load(&measure, &running.pods).await?.start(Some(directory), false)?;
            running.others.push((measure, pipeline));
        }
        running.listen(listener);
        running.follow_settings();
        let Self { pipeline, folder, settings, .. } = &running;
        log::info!(
            "sampling at {} Hz into {}, listening on {}",
            pipeline.handle.frequency(),
            folder.display(),
            settings.socket.display()
        );
        Ok(running)
    }

    fn listen(&mut self, listener: Option<TcpListener>) {
        self.listening = listener
            .into_iter()
            .map(|it| tcp::serve(it, self.rules.clone(), self.routes.clone()))
            .collect();
    }

    /// Starts and stops exports, and tells the API what there now is.
    fn follow_settings(&mut self) {
        let mut old = std::mem::take(&mut self.exports);
        for destination in &self.settings.exports {
            let kept = old.extract_if(.., |it| it.destination == *destination).next();
            self.exports.push(kept.unwrap_or_else(|| {
                let exporter = Exporter::new(
                    destination.clone(),
                    self.pipeline.handle.history.clone(),
                    &self.folder,
                );
                let (progress, (last_round, last)) =
                    (exporter.progress.clone(), oneshot::channel());
                Export {
                    destination: destination.clone(),
                    progress,
                    last_round,
                    task: spawn(exporter.run(last)),
                }
            }));
        }
        self.current.send_modify(|current| {
            current.others =
                self.others.iter().map(|it| (it.0.event.clone(), it.1.handle.clone())).collect();
            current.exports = self.exports.iter().map(|it| it.progress.clone()).collect();
            current.cpu_limit = self.settings.cpu.cpu_limit.unwrap_or_default();
            current.debug_sources = self.settings.cpu.sampling.debug_sources();
        });
    }

    /// All that can fail for a reason in the settings is done before anything changes.
    pub async fn reload(&mut self, new: Settings) -> Result<()> {
        let old = &self.settings;
        ensure!(
            (&new.socket, &new.data_dir) == (&old.socket, &old.data_dir),
            "`socket` and `data_dir` change only at a restart"
        );
        let (rules, has_moved) = (check(&new)?, new.listen.address != old.listen.address);
        let listener = if has_moved { bind(&new).await? } else { None };
        let cpu = if new.cpu == old.cpu { None } else { Some(load(&new.cpu, &self.pods).await?) };
        let mut changed = Vec::new();
        for measure in new.others.iter().filter(|it| self.others.iter().all(|old| old.0 != **it)) {
            let is_new = self.others.iter().all(|old| old.0.event != measure.event);
            let directory =
                is_new.then(|| directory_of(&measure.event, &self.folder)).transpose()?;
            changed.push((measure.clone(), load(measure, &self.pods).await?, directory));
        }

        cpu.map_or(Ok(()), |it| self.pipeline.replace(it))?;
        for (measure, loaded, directory) in changed {
            match self.others.iter_mut().find(|it| it.0.event == measure.event) {
                Some(old) => old.1.replace(loaded).map(|()| old.0 = measure)?,
                None => self
                    .others
                    .push((measure, loaded.start(directory, self.pipeline.handle.is_paused())?)),
            }
        }
        *lock(&self.rules) = rules;
        memory_limit::set(new.memory_limit);
        if has_moved {
            self.listen(listener);
        }
        if new.kubernetes != self.settings.kubernetes {
            self.pod_watch = spawn(new.kubernetes.clone().follow(self.pods.clone()));
        }
        let dropped: Vec<_> =
            self.others.extract_if(.., |it| !new.others.contains(&it.0)).collect();
        self.settings = new;
        self.follow_settings();
        spawn_blocking(|| dropped.into_iter().try_for_each(|it| it.1.stop().map(drop))).await?
    }

    pub fn note_reload(&self, outcome: Result<()>) {
        let problem = outcome.err().map(|it| format!("keeping the old settings: {it:#}"));
        match &problem {
            Some(problem) => log::error!("{problem}"),
            None => log::info!("reloaded the settings"),
        }
        self.current.send_modify(|it| it.reload_problem = problem);
    }

    pub async fn stop(self) -> Result<()> {
        let Self { pipeline, others, exports, .. } = self;
        let gathered = spawn_blocking(|| {
            let cpu = pipeline.stop();
            others.into_iter().map(|it| it.1.stop().map(drop)).fold(Ok(()), Result::and).and(cpu)
        });
        log::info!("{}", sampling::summary(&gathered.await??.history.totals().books));
        // The host may never come back.
        let tasks: Vec<_> =
            exports.into_iter().map(|it| (it.last_round.send(()), it.task).1).collect();
        let all_sent = async {
            for task in tasks {
                task.join_all().await;
            }
        };
        let _ = tokio::time::timeout(GRACE, all_sent).await;
        Ok(())
    }
}
