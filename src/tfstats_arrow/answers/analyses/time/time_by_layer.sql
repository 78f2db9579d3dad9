-- uses: layers, totals

-- Where the time goes, by layer, forward and backward together, most work first. Each node is in one layer, so the rows
-- add up to the device's time. A layer does not include those inside it, nor the optimizer's update of its weights.
-- @run: The run.
-- @device: The device that did the work.
-- @layer: Its forward scope, as `layer_of` gives it. NULL for the nodes that are in none.
-- @forward_ns: The time of its nodes that are no gradients.
-- @backward_ns: The time of its gradients.
-- @total_ns: Both together: the sum of `ops.dur_ns`.
-- @calls: How often its nodes ran, in all steps.
-- @device_share: Its share of the device's work in the run: of `device_ns` if the device has kernels, else of `total_ns`.
-- @device_ns: The sum of `ops.device_ns`: the time of its kernels. NULL without any.
-- @host_ns: The sum of `ops.host_ns`. On an accelerator, that is launching and waiting.
CREATE VIEW time_by_layer AS
WITH layers AS (
    SELECT run, device, layer, sum(total_ns) AS ns, coalesce(sum(total_ns) FILTER (is_gradient), 0) AS backward_ns,
           sum(calls) AS calls, sum(work_ns) AS work_ns, sum(device_ns) AS device_ns, sum(host_ns) AS host_ns
    FROM (SELECT *, if(scope IS NOT NULL, layer_of(name), NULL) AS layer, is_backward(name) AS is_gradient FROM node_totals)
    GROUP BY run, device, layer
)
SELECT run, device, layer, (ns - backward_ns)::BIGINT AS forward_ns, backward_ns::BIGINT AS backward_ns,
       ns::BIGINT AS total_ns, calls::BIGINT AS calls,
       work_ns / nullif(sum(work_ns) OVER (PARTITION BY run, device), 0) AS device_share,
       device_ns::BIGINT AS device_ns, host_ns::BIGINT AS host_ns
FROM layers ORDER BY work_ns DESC, total_ns DESC, run, device, layer;
