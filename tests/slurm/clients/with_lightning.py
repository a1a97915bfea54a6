from lightning.pytorch.plugins.environments import SLURMEnvironment

job = SLURMEnvironment()
job.validate_settings(num_devices=2, num_nodes=2)
ranks = job.global_rank(), job.node_rank(), job.local_rank(), job.world_size()
print(job.detect(), *ranks, job.main_address)
