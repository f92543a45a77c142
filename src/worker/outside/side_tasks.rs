//! Work that goes on beside a turn, such as serving its tools. It writes files and panes, so it runs inside the job's
//! own future, and never on the shared runtime.

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

/// Hands tasks to the `Runner`. One that comes after the turn's end is dropped.
#[derive(Clone)]
pub struct SideTasks {
    queue: mpsc::UnboundedSender<BoxFuture<'static, ()>>,
    ended: CancellationToken,
}

pub struct Runner {
    queue: mpsc::UnboundedReceiver<BoxFuture<'static, ()>>,
    ended: CancellationToken,
}

pub fn new() -> (SideTasks, Runner) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let tasks = SideTasks {
        queue: sender,
        ended: CancellationToken::new(),
    };
    let runner = Runner {
        queue: receiver,
        ended: tasks.ended.clone(),
    };
    (tasks, runner)
}

impl SideTasks {
    /// Runs a task until it or the turn ends.
    pub fn start(&self, task: impl Future<Output = ()> + Send + 'static) {
        let ended = self.ended.clone();
        self.finish(async move {
            ended.run_until_cancelled(task).await;
        });
    }

    /// Runs a task to its end, for which the turn waits.
    pub fn finish(&self, task: impl Future<Output = ()> + Send + 'static) {
        let _ = self.queue.send(Box::pin(task));
    }
}

impl Runner {
    pub async fn beside<T>(mut self, turn: impl Future<Output = T>) -> T {
        let mut running = FuturesUnordered::new();
        let mut turn = std::pin::pin!(turn);
        let result = loop {
            tokio::select! {
                result = &mut turn => break result,
                Some(task) = self.queue.recv() => running.push(task),
                Some(()) = running.next() => {}
            }
        };

        self.ended.cancel();
        while running.next().await.is_some() {}
        result
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    #[tokio::test]
    async fn the_turns_end_drops_a_listener_and_waits_for_a_call_under_way() {
        let (tasks, runner) = super::new();
        let (listening, listener_dropped) = oneshot::channel::<()>();
        let (begin, begun) = oneshot::channel();
        let (finish, mut finished) = oneshot::channel();
        tasks.start(async move {
            let _listening = listening;
            std::future::pending().await
        });
        tasks.finish(async move {
            begin.send(()).unwrap();
            listener_dropped.await.unwrap_err();
            finish.send(()).unwrap();
        });

        runner.beside(begun).await.unwrap();
        assert_eq!(finished.try_recv(), Ok(()));
    }
}
