// Unity's own vector, buffer, grid and stacking sensors, filled from a script in place of a scene.
using System;
using System.Linq;
using Unity.MLAgents.Sensors;
using UnityEngine;

namespace Unity.MLAgents;

class ScriptedSensors : SensorComponent
{
    public ScriptedAgent Agent;

    public override ISensor[] CreateSensors() => Agent.Script.Sensors.Select((plan, index) =>
    {
        ISensor sensor = new Fed(Create(plan, out var fill), () => fill(Agent.Current.Values[index]));
        return plan.Stacks > 1 ? new StackingSensor(sensor, plan.Stacks) : sensor;
    }).ToArray();

    static ISensor Create(SensorPlan plan, out Action<float[]> fill)
    {
        var (shape, compression) = (plan.Shape, plan.Png ? SensorCompressionType.PNG : SensorCompressionType.None);
        var tags = Enumerable.Range(0, shape[0]).Select(tag => $"{tag}").ToArray();
        switch (plan.Kind)
        {
            case "vector":
                var vector = new VectorSensor(shape[0], plan.Name);
                fill = values => vector.AddObservation(values);
                return vector;
            case "buffer": // its rows of zeros are left to the sensor
                var buffer = new BufferSensor(shape[0], shape[1], plan.Name);
                fill = values => values.Chunk(shape[1]).Where(row => row.Any(x => x != 0)).ToList().ForEach(buffer.AppendObservation);
                return buffer;
            case "camera":
                var camera = new Photo(plan.Name, shape, compression);
                fill = camera.Show;
                return camera;
            case "tags":
                var oneHot = new OneHotGridSensor(plan.Name, default, new(shape[1], 1, shape[2]), tags, compression);
                fill = values => Detect(oneHot, tags, values);
                return oneHot;
            case "counts":
                var counting = new CountingGrid(plan.Name, new(shape[1], 1, shape[2]), tags);
                fill = values => Detect(counting, tags, values);
                return counting;
            default:
                throw new ArgumentException($"There is no sensor of kind {plan.Kind}");
        }
    }

    // `counts` is [tag, cell]: so many objects with that tag are in that cell.
    static void Detect(GridSensorBase grid, string[] tags, float[] counts)
    {
        var (thing, cells) = (s_Thing ??= new GameObject("Thing"), counts.Length / tags.Length);
        for (int i = 0; i < counts.Length; i++)
            for (int found = 0; found < counts[i]; found++)
            {
                thing.tag = tags[i / cells];
                grid.ProcessDetectedObject(thing, i % cells);
            }
    }

    static GameObject s_Thing;
}

// Fills a sensor each time that Unity has cleared it.
class Fed(ISensor sensor, Action fill) : ISensor
{
    public void Update() { sensor.Update(); fill(); }
    public void Reset() => sensor.Reset();
    public int Write(ObservationWriter writer) => sensor.Write(writer);
    public byte[] GetCompressedObservation() => sensor.GetCompressedObservation();
    public ObservationSpec GetObservationSpec() => sensor.GetObservationSpec();
    public CompressionSpec GetCompressionSpec() => sensor.GetCompressionSpec();
    public string GetName() => sensor.GetName();
}

class CountingGrid(string name, Vector3Int size, string[] tags) : GridSensorBase(name, default, size, tags, SensorCompressionType.None)
{
    protected override int GetCellObservationSize() => DetectableTags.Length;
    protected internal override ProcessCollidersMethod GetProcessCollidersMethod() => ProcessCollidersMethod.ProcessAllColliders;
    protected override void GetObjectData(GameObject thing, int tag, float[] cell) => cell[tag]++;
}

// A camera sensor after it has rendered: a colour texture, which Unity's WriteTexture turns grey for one channel.
class Photo(string name, int[] shape, SensorCompressionType compression) : ISensor
{
    readonly Texture2D m_Texture = new(shape[2], shape[1], TextureFormat.RGB24, false);

    public void Show(float[] rgb) => m_Texture.SetPixels(rgb.Chunk(3).Select(pixel => new Color(pixel[0], pixel[1], pixel[2])).ToArray());
    public void Update() { }
    public void Reset() { }
    public int Write(ObservationWriter writer) => writer.WriteTexture(m_Texture, shape[0] == 1);
    public byte[] GetCompressedObservation() => m_Texture.EncodeToPNG();
    public CompressionSpec GetCompressionSpec() => new(compression);
    public string GetName() => name;
#if KIT_BARRACUDA
    public ObservationSpec GetObservationSpec() => ObservationSpec.Visual(shape[1], shape[2], shape[0]);
#else
    public ObservationSpec GetObservationSpec() => ObservationSpec.Visual(shape[0], shape[1], shape[2]);
#endif
}
